"""Protocols as state machines, which do no I/O and read no clock.

Every protocol is driven in the same way. Its owner passes in what has arrived, with the time, and
calls it again when its ``deadline`` has passed. No call sends anything. The protocol keeps what it
wants sent until the owner calls ``poll_output``, and its news for the owner until ``poll_events``.
Each of these returns a list and forgets it.
"""
