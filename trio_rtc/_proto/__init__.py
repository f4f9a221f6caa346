"""Protocols as state machines, which do no I/O and read no clock.

ICE, TURN, DTLS and SCTP speak of their own accord, and are all driven in the same way. The owner
passes in what has arrived, with the time, and calls again when the ``deadline`` has passed. The
protocol keeps what it wants sent until the owner calls ``poll_output``, and any events until
``poll_events``. Each of these returns a list and forgets it. Wrapping or unwrapping the payload of
a higher layer is a plain function, which returns its result.
"""
