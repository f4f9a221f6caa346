"""Selective forwarding: all that `trio_rtc.sfu` decides, with the time as an argument.

How it works
============

A `Feed` is one published track. It has a `Layer` for each simulcast rid, which parses each packet
once, meters it (``meter``) and keeps it from the last keyframe on (``cache``). The feed then hands
the packets to each `Forwarder` of that layer. That is the whole path of a packet: see ``feed``.

A forwarder drives one viewer's `Sender`. It is told which layer to aim for, and changes to it at a
keyframe. Every start is a replay from the cache: as a rule of a keyframe that has only just begun,
but for a late viewer of all that has come since the last one. Its `Selector` leaves out temporal
layers and hurries the timestamps of a replay. The sender makes one stream of whatever it is given.

A `Viewer` is all the forwarders of one connection. A few times a second it reads what the path has
room for, and its `Planner` shares that out in steps. ``speaker`` finds who is talking.
"""
