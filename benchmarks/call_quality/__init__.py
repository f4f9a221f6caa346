"""One video call over an imperfect link, from each sender in turn, as a Chromium viewer sees it.

    python -m benchmarks.call_quality [--senders chromium,trio_rtc] [--svg FILE] [LINK...]

Method
======

Every sender encodes the same 640x360, 30 frames a second clip as VP8, at up to 2.5 Mbit/s (aiortc
stops at 1.5). Each call has new processes, inside a private network namespace. The link is a UDP
relay with a round trip of 50 ms and, towards the viewer, random loss and then a bottleneck with a
drop-tail queue of 300 ms. A call lasts 36 s, and the figures leave out the first 6. A shorter call
scales that and the link's changes alike. Senders take turns, and the table has medians.

Each run seeds the loss with its own number, the same for all senders. Losing one of its first
probes can hold a sender back for the whole call, so with one seed all runs would share that luck.

==============  ==================================================================================
Figure          Source
==============  ==================================================================================
Bitrate         The viewer's ``bytesReceived``, less forward error correction.
Resent, new     Its ``retransmittedBytesReceived``, which includes probes, and the rest.
Frame rate      Its ``framesDecoded``.
Frozen          Its ``totalFreezesDuration`` and ``totalPausesDuration``.
Queue           The 95th percentile of the time from entering the bottleneck to leaving it.
SSIM            Of the luma on display, scaled to full size, against the source. The page copies
                the picture about three times a second, and the copies are scored after the call.
                Each is compared with the source frame that it most resembles. One that has been on
                display for 0.1 s or more is compared with the frame that should have replaced it,
                and no picture at all scores 0.
PSNR            Of the same copies, each against the frame that it resembles. It ignores freezes.
==============  ==================================================================================

trio_rtc is "better" on a link if it is no worse than Chromium in any of new bitrate, frame rate,
frozen time, queue and SSIM, and better in one. The figures mean something only on an idle machine.
"""
