"""What a voice call costs a server: Opus in, decoded to 16 kHz, and encoded back out.

    python -m benchmarks.voice_calls [--calls 10,40] [--stacks trio_rtc,aiortc] [--baseline REV]

Method
======

The server is one process on one core, with each stack's default settings. The stack "asyncio" is
trio_rtc through `trio_rtc.aio`. The callers are one trio_rtc process on another core, and run no
codec during the calls. Each row has new processes, inside a private network namespace. Once all
have connected, every caller sends a voice that never pauses, as 40 kbit/s Opus, starting from its
own random place in the sound and in the 20 ms between packets. The figures leave out the first 3 s.

Times are the kernel's, taken as each packet crosses the loopback interface, so they do not depend
on when the callers get round to reading. A stream's schedule has a place for a packet every 20 ms,
by RTP timestamp, and is set by the most punctual packet of the whole call. A packet's lateness is
how long after its place it was sent. One that is still missing half a second after the window
has closed is infinitely late.

===============  =================================================================================
Figure           Source
===============  =================================================================================
Core             The user and system time of all the server's threads, over the window's length.
Against aiortc   The ratio of those. A server that returns under 99% of the packets is overloaded,
                 and does not do all the work. Where aiortc is, its figure comes from the most
                 calls that it did carry in this run, and the cell says so.
Returned         The share of places, from a stream's first packet on, for which one was sent.
On time          The share of places in the window whose packet was no more than 20 ms late.
Lateness         The 99.9th percentile, over all places of all calls.
Voice            The share of the packets that the callers received which hold the voice. They are
                 decoded after the calls. One counts if it is at least a quarter as loud as the
                 voice, and if its tenth of a second correlates with some part of the voice by 0.6
                 or more. A server that keeps time by sending silence shows here.
Callers on time  The same rule, applied to the callers' packets. If it is under 100%, a server that
                 answers each packet as it comes has been made late by its callers.
Codec alone      The same decoding, resampling and encoding (libopus through PyAV, mono, 40 kbit/s,
                 complexity 10) in a tight loop on the server's core. Each stack has its own encoder
                 settings, so this is a yardstick and not a floor.
===============  =================================================================================

The figures mean something only on an idle machine.
"""
