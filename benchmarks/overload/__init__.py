"""What happens to calls when a process has three times more to do than it can.

    python -m benchmarks.overload [--loads media,handler,data] [--seconds 120] [--no-mux]

Method
======

A server and its callers run in two processes, on a core each and on real sockets in a private
network namespace. A call sends 50 packets of audio a second, and 30 frames of video that make
2.5 Mbit/s. It answers keyframe requests, and keeps its rate whatever the feedback says, unless
``--adaptive`` is given. A frame is *good* if it can be decoded and is under half a second old when
the server's application reads it. Audio is good on the same terms.

    media      Calls are added until under 95% of the frames are good, which is saturation. Then
               three times as many calls send. Afterwards half of saturation do.
    handler    Four calls send, and the server blocks for 100 ms on each frame. That is twelve
               times what it has time for. Afterwards it blocks no more.
    data       500 connections send on a data channel as fast as they can, beside two calls.

Callers can't make three times what a whole core handles. So the server shares its core with a busy
loop of higher priority, which leaves it about a sixth for "media" and two fifths for "data".

"Memory" is the server's largest resident size in the first half of the load, and in the last
quarter. "Recovery" is the time from the end of the load until 95% of the frames and of the audio
are good in every two seconds that follow.
"""
