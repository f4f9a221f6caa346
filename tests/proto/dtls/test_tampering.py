"""Each message of each flow, omitted, repeated, swapped, truncated and altered."""

import pytest

from trio_rtc._proto.dtls import endpoint
from trio_rtc._proto.dtls.wire import ExtensionType, Kind

from .peers import OTHER
from .rogue import assert_refused, attack

# Every byte this near to a message's ends is altered in turn, and every STRIDE-th between.
EDGE, HELLO_HEAD, STRIDE = 12, 140, 97

SERVER_1_2 = "SERVER_HELLO CERTIFICATE SERVER_KEY_EXCHANGE CERTIFICATE_REQUEST SERVER_HELLO_DONE"
PROOF_1_3 = "CERTIFICATE CERTIFICATE_VERIFY FINISHED"
SERVER_1_3 = f"SERVER_HELLO ENCRYPTED_EXTENSIONS CERTIFICATE_REQUEST {PROOF_1_3}"

# What each victim is sent, in order.
FLOWS = {
    ("1.2", "client"): f"{SERVER_1_2} FINISHED",
    ("1.2", "server"): "CLIENT_HELLO CERTIFICATE CLIENT_KEY_EXCHANGE CERTIFICATE_VERIFY FINISHED",
    ("1.2 cookie", "client"): f"HELLO_VERIFY_REQUEST {SERVER_1_2} FINISHED",
    ("1.2 unasked", "client"): f"{SERVER_1_2} FINISHED".replace("CERTIFICATE_REQUEST", ""),
    ("1.3 unasked", "client"): SERVER_1_3.replace("CERTIFICATE_REQUEST", ""),
    ("1.3", "client"): SERVER_1_3,
    ("1.3", "server"): f"CLIENT_HELLO {PROOF_1_3}",
    ("1.3 retry", "client"): f"SERVER_HELLO {SERVER_1_3}",
    ("1.3 retry", "server"): f"CLIENT_HELLO CLIENT_HELLO {PROOF_1_3}",
}
pytestmark = pytest.mark.interpreted
CASES = [
    pytest.param(flow, victim, index, Kind[name], id=f"{flow}-{victim}-{index}-{name}")
    for (flow, victim), names in FLOWS.items()
    for index, name in enumerate(names.split())
]
each_message = pytest.mark.parametrize(("flow", "victim", "index", "kind"), CASES)


@pytest.fixture(autouse=True)
def short_handshake_timeout(monkeypatch):
    """Time for four retransmissions. Fifty more of the same would show nothing new."""
    monkeypatch.setattr(endpoint, "HANDSHAKE_TIMEOUT", 2.5)


def at(index, replace):
    return lambda this, kind, body: replace(kind, body) if this == index else [(kind, body)]


def sent_by_peer(flow, victim):
    sent = []
    attack(flow, victim, lambda _, *message: sent.append(message) or [message]).assert_works()
    return sent


@pytest.mark.parametrize(("flow", "victim"), FLOWS)
def test_unchanged_the_peer_connects_and_sends_just_these_messages(flow, victim):
    assert [kind.name for kind, _ in sent_by_peer(flow, victim)] == FLOWS[flow, victim].split()


@each_message
def test_omitted(flow, victim, index, kind):
    path = attack(flow, victim, at(index, lambda *_: []))
    # A client goes on without a CertificateRequest, and then a server that wants a proof refuses.
    assert_refused(path, "server" if kind == Kind.CERTIFICATE_REQUEST else victim)


@each_message
def test_repeated(flow, victim, index, kind):
    path = attack(flow, victim, at(index, lambda *message: [message, message]))
    assert_refused(path, victim, proved=kind == Kind.FINISHED)


@each_message
def test_swapped_with_the_next(flow, victim, index, kind):
    held = []

    def swap(this, *message):
        if this == index:
            held.append(message)
            return []
        return [message, *held] if this == index + 1 else [message]

    assert_refused(attack(flow, victim, swap), victim)


@each_message
@pytest.mark.parametrize(
    "resize",
    [lambda body: body[:-1], lambda body: body[: len(body) // 2], lambda body: b""],
    ids=["by a byte", "by half", "to nothing"],
)
def test_truncated(flow, victim, index, kind, resize):
    path = attack(flow, victim, at(index, lambda kind, body: [(kind, resize(body))]))
    if kind == Kind.SERVER_HELLO_DONE:  # It is empty to begin with.
        path.assert_works()
    else:
        assert_refused(path, victim, "DTLS failed")


@each_message
def test_lengthened(flow, victim, index, kind):
    path = attack(flow, victim, at(index, lambda kind, body: [(kind, body + b"\0")]))
    assert_refused(path, victim, "DTLS failed")


def client_hello_choices(body, version):
    """The bytes of our ClientHello in which another value makes just another valid offer."""
    suites_end = 38 + int.from_bytes(body[36:38])
    free = [*range(34), *range(38, suites_end)]  # Legacy version, random, suites.
    start = suites_end + 4
    while start < len(body):
        tag = int.from_bytes(body[start : start + 2])
        end = start + 4 + int.from_bytes(body[start + 2 : start + 4])
        tag_bytes = [start, start + 1]  # Changing these leaves the extension out.
        match tag:
            case ExtensionType.SUPPORTED_GROUPS | ExtensionType.SIGNATURE_ALGORITHMS if (
                version == "1.2"
            ):
                free += [*tag_bytes, *range(start + 6, end)]
            case ExtensionType.SUPPORTED_GROUPS | ExtensionType.SIGNATURE_ALGORITHMS:
                free += range(start + 6, end)
            case ExtensionType.USE_SRTP:
                free += [*tag_bytes, *range(start + 6, end - 1)]
            case ExtensionType.SUPPORTED_VERSIONS:
                free += range(end - 2, end)  # The entry for 1.2.
            case ExtensionType.KEY_SHARE:
                free += range(end - 32, end)  # The X25519 share, which goes unused.
            case _ if version == "1.3":  # The rest mean nothing in 1.3.
                free += [*tag_bytes, *range(start + 4, end)]
            case (
                ExtensionType.RENEGOTIATION_INFO
                | ExtensionType.EC_POINT_FORMATS
                | ExtensionType.EXTENDED_MASTER_SECRET
            ):
                free += tag_bytes
        start = end
    return free


def free_bytes(version, kind, body):
    """Where the specification lets the sender choose. Everywhere else a change must be refused."""
    match kind, version:
        case Kind.CLIENT_HELLO, _:
            return client_hello_choices(body, version)
        case Kind.SERVER_HELLO, "1.2":
            # The random; and the last extension's tag, which becomes the ignored supported_groups.
            return [*range(2, 34), len(body) - 5]
        case Kind.SERVER_HELLO, _:
            return range(2, 34)  # The random.
        case Kind.HELLO_VERIFY_REQUEST, _:
            return [0, 1, *range(3, len(body))]  # The version, which means nothing; the cookie.
        case Kind.CERTIFICATE_REQUEST, "1.2":
            return [1, 2, *range(5, len(body) - 2)]  # Certificate types, signature schemes.
        case Kind.CERTIFICATE_REQUEST, "1.3":
            return range(9, len(body))  # Signature schemes.
    return []


@pytest.mark.slow
@each_message
def test_altered(flow, victim, index, kind):
    _, sample = sent_by_peer(flow, victim)[index]
    free = set(free_bytes(flow[:3], kind, sample))
    size = len(sample)
    if (flow, kind, index) == ("1.3 retry", Kind.CLIENT_HELLO, 0):
        free.update(range(size - 32 - 4 - 1216, size - 32 - 4))  # This share goes unused too.
    is_hello = kind in (Kind.CLIENT_HELLO, Kind.SERVER_HELLO)
    offsets = {*range(HELLO_HEAD if is_hello else EDGE), *range(0, size, STRIDE)}
    offsets.update(range(size - EDGE, size))
    for offset in sorted(offsets & set(range(size))):

        def flip(kind, body, offset=offset):
            altered = bytearray(body)
            altered[min(offset, len(body) - 1)] ^= 1  # ECDSA signatures vary in length.
            return [(kind, bytes(altered))]

        path = attack(flow, victim, at(index, flip))
        if offset in free and OTHER[victim] in path.connected_at and victim in path.connected_at:
            path.assert_works()
        else:
            assert victim not in path.connected_at, f"byte {offset} of {size}"
            assert_refused(path, victim)
