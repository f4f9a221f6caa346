"""How speech sounds after loss and jitter, from each stack to itself, and how late it is heard.

    pip install -e '.[av]' --group speech-bench
    python -m benchmarks.speech_quality [--stacks trio_rtc,aiortc] [--baseline REV] [LINK...]

Method
======

Two Piper voices speak 16 sentences, about a minute in all, over faint room noise. Two more come
first and are not scored, so that a stack has some 7 s in which to adapt. The speaker hands its
stack 20 ms at a time, as a microphone would, and the listener reads as fast as it can. They are
separate processes in a private network namespace, on default settings: aiortc sends 96 kbit/s
stereo, and trio_rtc uses ``open_audio_encoder`` and ``open_audio_decoder``. With
``aiortc-to-trio_rtc``, our playout buffer gets no help from our sender's redundancy.

Each call goes through its own UDP relay, with 25 ms of delay each way. A ``loss`` link drops RTP
packets independently, and a ``burst`` link in runs that average three packets (Gilbert's model).
Both drop the same share of RTCP, in both directions. The ``jitter`` link holds each RTP packet for
a further 0 to 60 ms, evenly spread, and so reorders them. The fate of the nth packet is seeded, and
the same for every stack. A stack's links run at once, and scoring waits until all calls are over.

aiortc yields nothing for a lost packet, and a stack without a playout buffer yields frames as
packets come. So every stack's frames are placed by their ``pts``, with silence in any gaps. That
gives such a stack a perfect buffer for nothing: a frame counts in the scores however late it came.
The price shows under "Late".

===========  =====================================================================================
Figure       Source
===========  =====================================================================================
Lost         The share of RTP packets that the relay dropped.
kbit/s       What the speaker sent as RTP, with its headers and any redundancy.
STOI         Intelligibility, from 0 to 1, as the mean over sentences. A playout buffer stretches
             time and STOI can't follow that, so each sentence is first aligned with its source
             40 ms at a time, in the same way for every stack.
PESQ         Wide-band quality (ITU-T P.862.2), from 1 to 4.64, as the mean over sentences. It gets
             each sentence as it was heard, so stretching counts against it.
Word errors  Of Whisper's greedy transcript of the sentences as they were heard, four at a time.
             It sometimes skips or repeats a whole sentence, so if the count of words is out by
             five or more, those four are transcribed singly. A clip can't have more errors than
             words. One word is 0.6%, so a difference of a point or two is noise.
Delay        From mouth to ear, with the path's 25 ms: the median time from when a sound was spoken
             to when it would be heard, if each frame began to play as the listener got it. A stack
             with a 20 ms timer adds up to 20 ms by chance, and a busy one adds more. So the clean
             link's figure is the mean of four short calls that have the machine to themselves.
             Each has its microphone and its path 5 ms later than the last, which is subtracted.
             It is "nan" if a call had none of the sentences within about 1.5 s of its time.
Late         How long after its place by ``pts`` the listener got a frame, where the most punctual
             frame sets the schedule: the median and the 99th percentile. A player would have to add
             about the second to the delay of the most punctual frame, to play what was scored.
===========  =====================================================================================

A second table compares the stacks sentence by sentence, with a two-sided sign test at 5%. The
figures mean something only on an idle machine. If frames are late on the clean link, it is too
busy: lower ``--at-once``.
"""
