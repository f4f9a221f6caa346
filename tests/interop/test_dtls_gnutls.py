"""DTLS 1.2 with GnuTLS's command-line client and server, over loopback UDP."""

import subprocess
from functools import partial

import pytest
import trio

from tests.lab.program import Program
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from tests.proto.dtls.peers import certificate, endpoint

PORT = 4433
PROFILE = "SRTP_AES128_CM_HMAC_SHA1_80"
each_kind = pytest.mark.parametrize(("kind", "signer"), [("p256", "ECDSA"), ("rsa2048", "RSA")])


def options(tmp_path, role, kind):
    pem = tmp_path / "identity.pem"
    pem.write_bytes(certificate(role, kind).to_pem())
    files = [f"--x509certfile={pem}", f"--x509keyfile={pem}"]
    return ["--udp", f"--port={PORT}", f"--srtp-profiles={PROFILE}", *files]


async def drive(end, sock, address, until):
    """Run the endpoint until `until(payloads)`. With no address, answer whoever writes."""
    payloads = []
    end.start(trio.current_time(), None)
    with trio.fail_after(20):
        while True:
            for datagram in end.poll_output():
                await sock.sendto(datagram, address)
            assert end.failure_reason is None
            if until(payloads):
                return payloads, address
            with trio.move_on_at(end.deadline):
                datagram, address = await sock.recvfrom(65536)
                payloads += end.receive([datagram], trio.current_time())
            end.handle_timeout(trio.current_time())


def assert_agreed(end, signer):
    stats = end.stats()
    assert (stats.state, stats.version, stats.srtp_profile) == ("connected", "1.2", PROFILE)
    assert stats.cipher_suite.startswith(f"TLS_ECDHE_{signer}_WITH_AES_")


@each_kind
async def test_as_client_of_a_server_that_demands_a_cookie(tmp_path, kind, signer):
    command = [require_program("gnutls-serv"), "--require-client-cert"]
    server = Program([*command, *options(tmp_path, "server", kind)], tmp_path / "log")
    try:
        await eventually(server.output, lambda text: "done" in text)
        end, address = endpoint("client", kind=kind), ("127.0.0.1", PORT)
        with trio.socket.socket(type=trio.socket.SOCK_DGRAM) as sock:
            await sock.bind(("127.0.0.1", 0))
            await drive(end, sock, address, lambda _: end.state == "connected")
            await sock.sendto(*end.protect([b"hello"]), address)
            assert (await drive(end, sock, address, bool))[0] == [b"hello"]
        assert_agreed(end, signer)
    finally:
        server.close()


@each_kind
async def test_as_server(tmp_path, nursery, kind, signer):
    command = [require_program("gnutls-cli"), "--insecure", *options(tmp_path, "client", kind)]
    command += ["--keymatexport=EXTRACTOR-dtls_srtp", "--keymatexportsize=60", "127.0.0.1"]
    end = endpoint("server", kind=kind)
    with trio.socket.socket(type=trio.socket.SOCK_DGRAM) as sock:
        await sock.bind(("127.0.0.1", PORT))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        client = await nursery.start(partial(trio.run_process, command, check=False, **pipes))
        await client.stdin.send_all(b"ping\n")
        payloads, address = await drive(end, sock, None, bool)
        assert payloads == [b"ping\n"]
        assert_agreed(end, signer)
        keys = end.srtp_keys
        await sock.sendto(*end.protect([b"pong\n"]), address)
        end.close()
        await drive(end, sock, address, lambda _: True)
        with trio.fail_after(20):
            output = b"".join([chunk async for chunk in client.stdout]).decode()
    assert "pong\n" in output
    assert (keys.receive_key + keys.send_key + keys.receive_salt + keys.send_salt).hex() in output
