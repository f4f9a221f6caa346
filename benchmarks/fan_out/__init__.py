"""What a forwarded packet costs a relay: `trio_rtc.sfu` beside Janus's video room.

    python -m benchmarks.fan_out [--loads 25x5,250x1] [--relays trio_rtc,janus] [--runs 3]

Method
======

One publisher sends VP8 at 30 frames a second, with a keyframe each second. A load ``25x5`` is 25
viewers, and five packets of about 1,100 bytes in each frame, which is 1.3 Mbit/s. Each relay has
its default settings, so ours paces and probes. The relay is on one core, inside a private network
namespace. The publisher and the viewers share a process on another, the same for every relay.

Whole stacks would fill that core with some 60 viewers. So all but ``--whole`` of them only count
their packets, and send a browser's feedback and reports at its usual intervals.

The relays take turns, each with new processes. The figure is the user and system time of all the
relay's threads, over the packets of video that reached the viewers. It leaves out the first 6 s.
"Delivered" is the least share of the packets that did, in any turn. If it is under 99%, a core was
saturated, and that turn means less.

The relay "trio_rtc-no-gso" sends and receives one datagram in each system call, as Janus does, and
as trio_rtc does where the kernel has no UDP offload.
"""
