"""FFmpeg 8's WHIP muxer publishes to us: built with OpenSSL, and inside PyAV with GnuTLS.

`tests/api/test_consent.py` has what happens over minutes, in virtual time.
"""

import contextlib
import functools
from pathlib import Path

import av
import hypercorn.trio
import pytest
import trio

import trio_rtc
from tests.lab import firewall
from tests.lab.program import Program
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from tests.media import samples
from trio_rtc import whip
from trio_rtc._engine import session
from trio_rtc._proto.dtls import flights
from trio_rtc._proto.ice import consent

from . import ffmpeg_publisher as publisher

ROOT = Path(__file__).parents[2]
each_build = pytest.mark.parametrize("build", ["program", "pyav"])


class Ingest:
    """A WHIP handler that keeps every frame."""

    def __init__(self):
        self.frames = {"audio": [], "video": []}
        self.sent = []  # our count of packets other than STUN, at each second of video
        self.stats = None
        self.ended = trio.Event()

    async def __call__(self, request):
        await request.accept()
        pc = request.connection
        try:
            async with trio.open_nursery() as nursery:
                for _ in self.frames:
                    nursery.start_soon(self._keep, pc, await pc.accept_track())
        finally:
            self.stats = pc.get_stats()
            self.ended.set()

    async def _keep(self, pc, track):
        async for frame in track.frames:
            if track.kind == "video" and len(self.frames["video"]) % publisher.RATE == 0:
                self.sent.append(pc.get_stats().ice.packets_sent)
            self.frames[track.kind].append(frame)


async def publish(folder, build, seconds=3, *, dtls_active=False, **options):
    """Returns the handler, once the publisher has finished and that has ended its session."""
    ingest, config = Ingest(), hypercorn.Config()
    config.bind, config.errorlog = ["127.0.0.1:0"], None
    opener = functools.partial(trio_rtc.open_peer_connection, **options)
    async with (
        whip.open_endpoint(ingest, open_connection=opener) as endpoint,
        trio.open_nursery() as nursery,
    ):
        [url] = await nursery.start(hypercorn.trio.serve, endpoint, config)
        command = publisher.command(build, f"{url}/whip", seconds, dtls_active)
        command = ["bash", "-c", '"$@"; echo "exit status $?"', "bash", *command]
        with contextlib.closing(Program(command, folder / "log", cwd=ROOT)) as program:
            await eventually(lambda: not program.running, seconds=seconds + 40)
        assert program.output().endswith("exit status 0\n"), program.output()
        with trio.fail_after(5):
            await ingest.ended.wait()
        nursery.cancel_scope.cancel()
    return ingest


def assert_plays(ingest, seconds=3):
    """Every picture is shown in turn, and the tone is whole. The DELETE may overtake the end."""
    decoder = av.CodecContext.create("h264", "r")
    pictures = [p for f in ingest.frames["video"] for p in decoder.decode(av.Packet(f.data))]
    shades = [picture.to_ndarray()[: publisher.HEIGHT].mean() for picture in pictures]
    shown = [round((shade - publisher.DARKEST) / publisher.STEP) for shade in shades]
    assert len(shown) >= (seconds - 0.5) * publisher.RATE
    assert shown == [number % publisher.SHADES for number in range(len(shown))]
    sound = samples.decode_audio(ingest.frames["audio"])
    start, end = samples.loud_span(sound)
    assert end - start >= seconds - 0.5
    assert samples.pitch(sound) == pytest.approx(publisher.PITCH, abs=2)


@pytest.mark.shows("They offer", "WHIP", "DTLS client", "Audio from them", "Video from them")
@pytest.mark.shows("Clean close")
@each_build
async def test_it_publishes_with_default_options(tmp_path, caplog, build):
    ingest = await publish(tmp_path, build)
    assert_plays(ingest)
    assert (ingest.stats.dtls.role, ingest.stats.dtls.state) == ("client", "connected")
    assert [record for record in caplog.records if record.name.startswith("trio_rtc")] == []


@pytest.mark.shows("DTLS server")
@each_build
async def test_it_publishes_as_the_dtls_client(tmp_path, build):
    ingest = await publish(tmp_path, build, dtls_active=True)
    assert_plays(ingest)
    assert ingest.stats.dtls.role == "server"


@each_build
async def test_it_publishes_to_a_lite_agent(tmp_path, build):
    assert_plays(await publish(tmp_path, build, ice_options=trio_rtc.IceOptions(lite=True)))


@each_build
async def test_it_survives_a_copy_of_our_last_flight(tmp_path, monkeypatch, build):
    launch = flights.Flights.launch

    def launch_twice(self, now, *, at_least=0.0):
        datagrams = launch(self, now, at_least=at_least)
        return datagrams + self.seal(now) if at_least else datagrams

    monkeypatch.setattr(flights.Flights, "launch", launch_twice)
    assert_plays(await publish(tmp_path, build))


@each_build
async def test_it_goes_on_after_our_consent_has_lapsed(tmp_path, monkeypatch, caplog, build):
    monkeypatch.setattr(consent, "CONSENT_TIME", 8.0)
    limits = trio_rtc.Limits(recovery_time=1)
    ingest = await publish(tmp_path, build, 12, limits=limits)
    assert_plays(ingest, 12)
    assert ingest.sent[0] < ingest.sent[-3] == ingest.stats.ice.packets_sent
    assert ingest.stats.ice.state in ("connected", "completed")
    assert [record for record in caplog.records if record.name.startswith("trio_rtc")] == []


@pytest.mark.interpreted
async def test_it_publishes_without_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "is_ffmpeg", lambda origin: False)
    assert_plays(await publish(tmp_path, "pyav", 10, dtls_active=True), 10)


@pytest.mark.shows("Packet loss")
async def test_it_resends_the_video_packets_that_we_lose(tmp_path):
    require_program("nft")
    # Every tenth UDP datagram that is RTP with FFmpeg's payload type for H.264
    video = "meta l4proto udp @th,64,2 2 @th,73,7 106"
    with firewall.dropping(f"{video} numgen inc mod 10 == 9") as dropped:
        assert_plays(await publish(tmp_path, "program"))
        assert dropped() >= 5
