"""Mbed TLS 2.28, the DTLS of most small devices, against a peer connection with default options.

The device is `mbedtls_device.c`. A bare ICE agent carries its datagrams, and libsrtp protects its
sound with the keys that Mbed TLS exports.
"""

import contextlib
import functools
import itertools
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pylibsrtp
import pytest
import trio
from cryptography.hazmat.primitives.asymmetric import rsa

import trio_rtc
from tests.lab.requirements import require_program, unavailable
from tests.lab.waiting import eventually
from tests.media import samples
from tests.proto.dtls.peers import certificate, self_signed

OPUS = 111
SCTP_INIT = 1


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not Path("/usr/include/mbedtls/ssl.h").exists():
        unavailable("libmbedtls-dev is not installed")
    built = tmp_path_factory.mktemp("mbedtls") / "device"
    source = Path(__file__).with_name("mbedtls_device.c")
    libraries = ["-lmbedtls", "-lmbedx509", "-lmbedcrypto"]
    subprocess.run([require_program("cc"), source, "-o", built, *libraries], check=True)
    return built


def offer_of(agent, identity, role):
    credentials = agent.local_credentials
    transport = [
        "c=IN IP4 0.0.0.0",
        f"a=ice-ufrag:{credentials.username_fragment}",
        f"a=ice-pwd:{credentials.password}",
        f"a=fingerprint:{identity.fingerprint}",
        f"a=setup:{'active' if role == 'client' else 'actpass'}",
    ]
    lines = [
        *("v=0", "o=- 1 2 IN IP4 127.0.0.1", "s=-", "t=0 0", "a=group:BUNDLE 0 1"),
        *(f"m=audio 9 UDP/TLS/RTP/SAVPF {OPUS}", *transport, "a=mid:0", "a=sendrecv"),
        *("a=rtcp-mux", f"a=rtpmap:{OPUS} opus/48000/2"),
        *("m=application 9 UDP/DTLS/SCTP webrtc-datachannel", *transport, "a=mid:1"),
        "a=sctp-port:5000",
    ]
    return trio_rtc.SessionDescription(type="offer", sdp="\r\n".join([*lines, ""]))


class Device:
    """`lose` is asked about each DTLS datagram, in either direction."""

    def __init__(self, agent, sock, process, role, lose):
        self.agent, self.process = agent, process
        self._sock, self._role, self._lose = sock, role, lose
        self._output = b""
        self._arrivals, self.srtp = trio.open_memory_channel(1000)

    async def carry_in(self):
        while True:
            datagram = await self.agent.receive()
            if datagram[0] >= 128:
                if datagram[1] & 0x7F == OPUS:
                    self._arrivals.send_nowait(datagram)
            elif not self._lose():
                with contextlib.suppress(OSError):  # The program has ended.
                    await self._sock.send(datagram)

    async def carry_out(self):
        while True:
            datagram = await self._sock.recv(2048)
            if not self._lose():
                await self.agent.send(datagram)

    async def read(self, name):
        while b"\n" not in self._output:
            self._output += await self.process.stdout.receive_some() or b"ended early\n"
        line, _, self._output = self._output.partition(b"\n")
        assert line.startswith(name.encode()), line
        return bytes.fromhex(line.split()[1].decode())

    async def srtp_sessions(self):
        """Its sending session and its receiving one (RFC 5764 4.2)."""
        block = await self.read("keys")
        keys = [block[:16] + block[32:46], block[16:32] + block[46:]]
        ours, theirs = keys if self._role == "client" else keys[::-1]
        policy = pylibsrtp.Policy
        return (
            pylibsrtp.Session(policy(key=ours, ssrc_type=policy.SSRC_ANY_OUTBOUND)),
            pylibsrtp.Session(policy(key=theirs, ssrc_type=policy.SSRC_ANY_INBOUND)),
        )


@contextlib.asynccontextmanager
async def open_call(program, folder, role, identity, *, lose=lambda: False, **options):
    """Our connection, once it has answered the device's offer, and the device."""
    (pem := folder / "identity.pem").write_bytes(identity.to_pem())
    near, far = socket.socketpair(type=socket.SOCK_DGRAM)
    run = functools.partial(
        trio.run_process,
        [program, role, pem, str(far.fileno())],
        check=False,
        stdout=subprocess.PIPE,
        pass_fds=[far.fileno()],
    )
    with far, trio.socket.from_stdlib_socket(near) as sock, trio.fail_after(60):
        async with (
            trio_rtc.open_peer_connection(**options) as pc,
            trio_rtc.open_ice_agent(role="controlling") as agent,
            trio.open_nursery() as nursery,
        ):
            pc.set_remote_description(offer_of(agent, identity, role))
            pc.add_track("audio")
            pc.set_local_description()
            answer = (await pc.wait_gathering_complete()).sdp.splitlines()
            values = dict(line.split(":", 1) for line in answer if line.startswith("a=ice-"))
            credentials = trio_rtc.IceCredentials(values["a=ice-ufrag"], values["a=ice-pwd"])
            agent.set_remote_credentials(credentials)
            for line in answer:
                if line.startswith("a=candidate"):
                    agent.add_remote_candidate(trio_rtc.IceCandidate(line[2:]))
            device = Device(agent, sock, await nursery.start(run), role, lose)
            nursery.start_soon(device.carry_in)
            nursery.start_soon(device.carry_out)
            yield pc, device
            nursery.cancel_scope.cancel()


async def assert_works(pc, device):
    """Each side knows the other, hears its tone, and can read its DTLS records."""
    seen = await device.read("fingerprint")
    await pc.wait_connected()
    assert f"sha-256 {seen.hex(':').upper()}" in pc.local_description.sdp
    sending, receiving = await device.srtp_sessions()
    assert (await device.read("data"))[12] == SCTP_INIT

    tone, sender = samples.opus_frames()[:25], pc.transceivers[0].sender
    await sender.wait_ready()
    for number, frame in enumerate(tone):
        header = struct.pack("!BBHII", 0x80, OPUS, number, frame.timestamp, 7)
        await device.agent.send(sending.protect(header + frame.data))
        sender.send_frame(frame)
    track = await pc.accept_track()
    we_hear = [await track.frames.receive() for _ in tone]
    packets = [receiving.unprotect(await device.srtp.receive()) for _ in tone]
    it_hears = [trio_rtc.EncodedFrame(data=packet[12:], timestamp=0) for packet in packets]
    for frames in (we_hear, it_hears):
        assert samples.pitch(samples.decode_audio(frames)) == pytest.approx(440, abs=5)


@pytest.mark.shows("DTLS client", "Clean close")
@pytest.mark.parametrize("role", ["server", "cookie"])
@pytest.mark.parametrize("kind", ["p256", "rsa2048"])
async def test_as_the_server(program, tmp_path, role, kind):
    async with open_call(program, tmp_path, role, certificate("server", kind)) as (pc, device):
        await assert_works(pc, device)
        assert (pc.get_stats().dtls.role, pc.get_stats().dtls.version) == ("client", "1.2")
        device.process.send_signal(signal.SIGUSR1)
        await eventually(lambda: pc.dtls_state == "closed")


@pytest.mark.shows("DTLS server", "Clean close")
@pytest.mark.parametrize("kind", ["p256", "rsa2048"])
async def test_as_the_client(program, tmp_path, kind):
    async with open_call(program, tmp_path, "client", certificate("client", kind)) as (pc, device):
        await assert_works(pc, device)
        assert (pc.get_stats().dtls.role, pc.get_stats().dtls.version) == ("server", "1.2")
        pc.close()
        assert b"going to be closed" in await device.process.stdout.receive_some()


@pytest.mark.shows("Packet loss")
@pytest.mark.parametrize("role", ["client", "server", "cookie"])
@pytest.mark.parametrize("lost", range(5))
async def test_any_one_datagram_of_the_handshake_may_be_lost(program, tmp_path, role, lost):
    numbers = itertools.count()
    call = open_call(program, tmp_path, role, certificate(role), lose=lambda: next(numbers) == lost)
    async with call as (pc, device):
        await assert_works(pc, device)
        assert next(numbers) > lost


@pytest.mark.parametrize("role", ["client", "server"])
async def test_a_1024_bit_rsa_key_is_refused_unless_allowed(program, tmp_path, role):
    key = rsa.generate_private_key(65537, 1024)
    weak = trio_rtc.Certificate._create(key, self_signed(key))
    async with open_call(program, tmp_path, role, weak) as (pc, _):
        with pytest.raises(trio_rtc.ConnectionFailedError, match="allow_rsa_1024=True"):
            await pc.wait_connected()
    async with open_call(program, tmp_path, role, weak, allow_rsa_1024=True) as (pc, device):
        await assert_works(pc, device)
