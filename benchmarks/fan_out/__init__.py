"""What a forwarded packet costs a relay: `trio_rtc.sfu` beside Janus's video room.

    python -m benchmarks.fan_out [--loads 25x5,25x2,250x2] [--relays trio_rtc,janus] [--runs 3]

Method
======

One publisher sends VP8 at 30 frames a second, with a keyframe each second. A load ``25x5`` is 25
viewers, and five packets of about 1,100 bytes in each frame, which is 1.3 Mbit/s. The publisher and
the viewers are one trio_rtc process, the same for every relay. They send receiver reports and
transport-wide feedback as usual. Each relay has its default settings, so ours paces and probes. The
relay is on one core and that process on another, inside a private network namespace.

The relays take turns, each with new processes. The figure is the user and system time of all the
relay's threads, over the packets of video that reached the viewers. It leaves out the first 3 s.
"Delivered" is the share of the packets that did. If it is under 99%, the machine was saturated, and
the figure means little.

The relay "trio_rtc-no-gso" sends and receives one datagram in each system call, as Janus does, and
as trio_rtc does where the kernel has no UDP offload.
"""
