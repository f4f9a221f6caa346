"""Our payload formats against FFmpeg's own, over plain RTP on loopback, with B-frames."""

import math
import socket
import struct
import subprocess
from functools import partial
from pathlib import Path

import pytest
import trio

from tests.lab import cameras
from tests.lab.cameras import TICKS, Camera
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from trio_rtc import EncodedFrame, RtpPacket, media

pytestmark = pytest.mark.parametrize(
    "camera",
    [Camera(name, "bframes=3:slices=2") for name in ("H264", "H265")],
    ids=["H264", "H265"],
)

FORMATS = {"H264": "h264", "H265": "hevc"}
PORT = 40000
HEADER = struct.Struct("!BBHII")


def ffmpeg(arguments):
    return [require_program("ffmpeg"), "-v", "fatal", "-nostdin", *arguments.split()]


async def test_we_join_what_ffmpeg_cuts(camera, tmp_path):
    (tmp_path / "in").write_bytes(b"".join(cameras.annex_b(units) for _, units in camera.pictures))
    source = f"-f {FORMATS[camera.name]} -i in -c copy -bsf:v setts=ts=N*1000000"
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        sock.bind(("127.0.0.1", PORT))
        command = ffmpeg(f"{source} -f rtp rtp://127.0.0.1:{PORT}?pkt_size=900")
        await trio.run_process(command, cwd=tmp_path, capture_stdout=True)
        sock.setblocking(False)
        buffer, frames = media.JitterBuffer.create(), []
        with pytest.raises(BlockingIOError):
            while datagram := sock.recv(2000):
                _, second, number, timestamp, _ = HEADER.unpack_from(datagram)
                packet = RtpPacket(
                    payload=datagram[HEADER.size :],
                    sequence_number=number,
                    timestamp=timestamp,
                    marker=second > 127,
                    codec=camera.codec,
                )
                frames += buffer.push(packet, now=0)
    frames += buffer.expire(now=math.inf)
    assert [cameras.units_of(f.data) for f in frames] == [units for _, units in camera.pictures]


async def test_ffmpeg_joins_what_we_cut(camera, tmp_path):
    lines = "v=0", "c=IN IP4 127.0.0.1", f"m=video {PORT} RTP/AVP 96"
    (tmp_path / "in.sdp").write_text("\n".join([*lines, f"a=rtpmap:96 {camera.name}/90000\n"]))
    source = "-protocol_whitelist file,udp,rtp -localaddr 127.0.0.1 -i in.sdp"
    command = ffmpeg(f"{source} -c copy -f {FORMATS[camera.name]} out")
    packetizer = media.Packetizer.create(max_payload_size=700)
    async with trio.open_nursery() as nursery:
        await nursery.start(
            partial(trio.run_process, command, cwd=tmp_path, stdout=subprocess.DEVNULL)
        )
        await eventually(lambda: f":{PORT + 1:X} " in Path("/proc/thread-self/net/udp").read_text())
        with trio.socket.socket(type=socket.SOCK_DGRAM) as sock:
            for index, units in camera.pictures:
                data = cameras.annex_b(units)
                frame = EncodedFrame(data=data, timestamp=index * TICKS, codec=camera.codec)
                for p in packetizer.packetize(frame):
                    header = HEADER.pack(
                        128, 96 + 128 * p.marker, p.sequence_number, p.timestamp, 1
                    )
                    await sock.sendto(header + p.payload, ("127.0.0.1", PORT))
                await trio.sleep(0.02)
            await trio.sleep(0.5)
            goodbye = struct.pack("!BBHIBBHI", 0x80, 201, 1, 1, 0x81, 203, 1, 1)
            await sock.sendto(goodbye, ("127.0.0.1", PORT + 1))
    found = cameras.units_of((tmp_path / "out").read_bytes())
    assert found == [unit for _, units in camera.pictures for unit in units]
