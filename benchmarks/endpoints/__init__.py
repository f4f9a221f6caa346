"""One program per implementation, all obeying the same commands.

Each reads one JSON object per line and answers with one. It prints {} once it has started, uses
no ICE servers, and exits at end of input. Commands act on the newest connection; older ones stay
open.

    offer {media}        -> {sdp}   A new connection with one reliable ordered channel, and with
                                    `media` a video track to send. The SDP has all candidates.
    answer {sdp}         -> {sdp}   A new connection. On its channels, echo the messages that start
                                    with b"P" and count the others. Count RTP packets.
    accept {sdp}         -> {}      Apply the answer, send b"P", and reply after the echo.
    flood {size}         -> {}      Reply at once, then send for ever, with about 1 MiB buffered.
    ping {size, count}   -> {rtts}  Echoes, one after another. trio_rtc also takes `burst`, and
                                    sends that many messages for each echo.
    play {fps, packets}  -> {}      Reply at once, then send encoded frames of that many packets.
    count                -> {time, messages, bytes, rtp}   Totals received, by the endpoint's clock.
"""

HIGH_WATER, LOW_WATER = 1 << 20, 256 << 10
ECHO = ord("P")
PAYLOAD_SIZE = 1100  # so that every implementation cuts a frame into about as many packets


def vp8_keyframe(packets):
    """A 640x480 keyframe's header (RFC 6386 section 9.1) and filler, as nothing decodes it."""
    return bytes.fromhex("100200 9d012a 8002 e001").ljust(PAYLOAD_SIZE * packets, b"\0")
