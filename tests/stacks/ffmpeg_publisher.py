"""Commands that publish numbered pictures and a tone, in real time, with FFmpeg's WHIP muxer.

Run as a program, this module is the publisher that uses the FFmpeg inside PyAV.
"""

import os
import sys
import time

import av
import numpy as np

from tests.lab.requirements import require_program

RATE = 25
WIDTH, HEIGHT = 160, 120
PITCH = 440
# Picture n is flat, with this much luma.
DARKEST, STEP, SHADES = 30, 8, 25


def command(build, url, seconds, dtls_active):
    if build == "pyav":
        return [sys.executable, "-m", __name__, url, seconds, "dtls_active" if dtls_active else "0"]
    program = require_program(os.environ.get("TRIO_RTC_FFMPEG8", "ffmpeg8"))
    shade = f"geq=lum={DARKEST}+{STEP}*mod(N\\,{SHADES}):cb=128:cr=128"
    return [
        *(program, "-nostdin", "-loglevel", "warning"),
        *("-re", "-f", "lavfi", "-i", f"color=s={WIDTH}x{HEIGHT}:r={RATE}:d={seconds},{shade}"),
        *("-re", "-f", "lavfi", "-i", f"sine={PITCH}:r=48000:d={seconds}"),
        *("-c:v", "libx264", "-tune", "zerolatency", "-c:a", "libopus", "-ac", "2"),
        *(("-whip_flags", "dtls_active") if dtls_active else ()),
        *("-f", "whip", url),
    ]


def publish(url, seconds, flags):
    samples = 48000 // RATE
    with av.open(url, "w", format="whip", options={"whip_flags": flags}) as output:
        settings = {"width": WIDTH, "height": HEIGHT, "options": {"tune": "zerolatency"}}
        video = output.add_stream("libx264", RATE, **settings)
        audio = output.add_stream("libopus", 48000, layout="stereo")
        output.start_encoding()
        start = time.monotonic()
        for n in range(int(seconds) * RATE):
            planes = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
            planes[:HEIGHT] = DARKEST + STEP * (n % SHADES)
            picture = av.VideoFrame.from_ndarray(planes, "yuv420p")
            wave = np.sin(2 * np.pi * PITCH / 48000 * np.arange(n * samples, (n + 1) * samples))
            pcm = (4000 * wave).astype(np.int16).repeat(2)[None]
            sound = av.AudioFrame.from_ndarray(pcm, "s16", "stereo")
            picture.pts, sound.pts, sound.sample_rate = n, n * samples, 48000
            output.mux(video.encode(picture) + audio.encode(sound))
            time.sleep(max(0, start + (n + 1) / RATE - time.monotonic()))


if __name__ == "__main__":
    publish(*sys.argv[1:])
