"""Two hosts behind nftables NATs, with coturn between them.

    a 192.168.1.2 - router_a 198.51.100.11 -+- 198.51.100.12 router_b - 192.168.2.2 b
                                            |
                        internet 198.51.100.1: coturn on 3478 (UDP, TCP) and 5349 (TLS)

Kinds of NAT: "preserve" keeps source ports, "random" picks one per destination, and "cone" also
forwards every inbound port to the host, as a cloud's 1:1 NAT does.
"""

import contextlib
import datetime
import ipaddress
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import trio_rtc

from .host import Host
from .namespace import configure, sysctl, which
from .program import Program
from .waiting import eventually

SERVER = "198.51.100.1"
USERNAME, PASSWORD = "user", "pass"
PORT, TLS_PORT = 3478, 5349
RELAY_PORTS = range(20000, 21000)
URLS = {
    "stun": f"stun:{SERVER}:{PORT}",
    "udp": f"turn:{SERVER}:{PORT}?transport=udp",
    "tcp": f"turn:{SERVER}:{PORT}?transport=tcp",
    "tls": f"turns:{SERVER}:{TLS_PORT}?transport=tcp",
}

# Without the input filter, an early check from outside takes the port that the NAT would preserve.
_ROUTER_RULES = """
table ip router {{
    chain pre {{ type nat hook prerouting priority dstnat; {inbound}
    }}
    chain post {{ type nat hook postrouting priority srcnat; oifname "out" masquerade {flags}; }}
    chain input {{ type filter hook input priority filter; iifname "out" drop; }}
    chain forward {{
        type filter hook forward priority filter; policy drop
        iifname "lan" accept
        ct state established,related accept
        ct status dnat accept
    }}
}}
"""
_MASQUERADE_FLAGS = {"preserve": "", "cone": "", "random": "fully-random"}


class NatLab:
    """The hosts `a`, `b`, `router_a`, `router_b` and `internet`, and the coturn on the last."""

    def __init__(self, nat_a, nat_b, *, coturn_options=()):
        with contextlib.ExitStack() as self._stack:
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self.internet = self._add_host(SERVER)
            self.internet.ip(
                "link add wan type bridge",
                f"address add {SERVER}/24 dev wan",
                "link set wan up",
                # coturn ends an allocation when it has no route to a peer's private address.
                "route add default via 198.51.100.254",
            )
            self.a, self.router_a = self._add_side(1, nat_a)
            self.b, self.router_b = self._add_side(2, nat_b)
            self.certificate_file = self._folder / "coturn.pem"
            self.certificate_file.write_bytes(_self_signed_pem(SERVER))
            with self.internet.entered():
                sysctl("ipv4/ip_forward", 0)
                self.coturn = self._start_coturn(coturn_options)
            self._stack = self._stack.pop_all()

    async def wait_ready(self):
        def listening():
            assert self.coturn.running, self.coturn.output()
            return PORT in self._ports("udp") and {PORT, TLS_PORT} <= self._ports("tcp")

        await eventually(listening)

    def ice_server(self, kind):
        """coturn by "stun", or as a relay over "udp", "tcp" or "tls"."""
        if kind == "stun":
            return trio_rtc.IceServer(URLS[kind])
        trust = ssl.create_default_context(cafile=self.certificate_file) if kind == "tls" else None
        return trio_rtc.IceServer(
            URLS[kind], username=USERNAME, credential=PASSWORD, ssl_context=trust
        )

    def allocations(self):
        """How many relay sockets coturn holds. It closes one about a second after its release."""
        return sum(port in RELAY_PORTS for port in self._ports("udp"))

    async def connect(self, on_a, on_b):
        """One offer from host `a` and its answer from `b`; returns when both are connected."""
        with self.a.entered():
            on_a.set_local_description()
            offer = await on_a.wait_gathering_complete()
        with self.b.entered():
            on_b.set_remote_description(offer)
            on_b.set_local_description()
            answer = await on_b.wait_gathering_complete()
        with self.a.entered():
            on_a.set_remote_description(answer)
        await on_a.wait_connected()
        await on_b.wait_connected()

    def close(self):
        self._stack.close()

    def _add_host(self, address):
        return self._stack.enter_context(contextlib.closing(Host(address)))

    def _add_side(self, number, kind):
        host = self._add_host(f"192.168.{number}.2")
        router = self._add_host(f"198.51.100.1{number}")
        self.internet.ip(
            f"link add side{number} type veth peer name out netns {router.path}",
            f"link set side{number} master wan up",
        )
        router.ip(
            f"link add lan type veth peer name eth0 netns {host.path}",
            f"address add {router.address}/24 dev out",
            f"address add 192.168.{number}.1/24 dev lan",
            "link set out up",
            "link set lan up",
            f"route add default via {SERVER}",
        )
        host.ip(
            f"address add {host.address}/24 dev eth0",
            "link set eth0 up",
            f"route add default via 192.168.{number}.1",
        )
        inbound = f'iifname "out" dnat to {host.address}' if kind == "cone" else ""
        rules = _ROUTER_RULES.format(inbound=inbound, flags=_MASQUERADE_FLAGS[kind])
        with router.entered():
            sysctl("ipv4/ip_forward", 1)
            configure("nft", "-f", "-", script=rules)
        return host, router

    def _start_coturn(self, options):
        command = [
            *(which("turnserver"), "-n", "--verbose", "--log-file=stdout", "--no-cli", "--no-dtls"),
            *(f"--listening-ip={SERVER}", f"--relay-ip={SERVER}", "--relay-threads=1"),
            *(f"--min-port={RELAY_PORTS[0]}", f"--max-port={RELAY_PORTS[-1]}", "--fingerprint"),
            *("--lt-cred-mech", f"--user={USERNAME}:{PASSWORD}", "--realm=lab"),
            *(f"--cert={self.certificate_file}", f"--pkey={self.certificate_file}"),
            *(f"--userdb={self._folder}/users", f"--pidfile={self._folder}/pid", *options),
        ]
        coturn = Program(command, self._folder / "log")
        self._stack.callback(coturn.close)
        return coturn

    def _ports(self, protocol):
        with self.internet.entered():
            rows = Path("/proc/thread-self/net", protocol).read_text().splitlines()[1:]
        return {int(row.split()[1].partition(":")[2], 16) for row in rows}


def _self_signed_pem(address):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lab")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    alternative = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(alternative, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
