"""A peer that holds its keys but breaks the rules.

Its changes are made before a message enters its transcript and its flight. So its signatures and
its Finished cover what it really sent, and every retransmission repeats the change.
"""

import attrs

from trio_rtc._proto.dtls import profile
from trio_rtc._proto.dtls.table import HandshakeState as State
from trio_rtc._proto.dtls.wire import Kind

from .peers import OTHER, Path, endpoint

COOKIE = b"a cookie of sixteen bytes or so"


def context_of(end):
    return end._handshake.context


def reconfigure(end, **changes):
    context_of(end).config = attrs.evolve(context_of(end).config, **changes)


def rewrite(end, change):
    """`change(index, kind, body)` gives the messages to send in place of each of `end`'s."""
    context = context_of(end)
    send, count = context.send, iter(range(100))

    def changed_send(kind, body):
        for message in change(next(count), kind, body):
            send(*message)

    context.send = changed_send


def edit(kind, new_body):
    """A change that passes each message of one kind through `new_body`; None omits it."""

    def change(_, this_kind, body):
        if this_kind == kind:
            body = new_body(body)
        return [] if body is None else [(this_kind, body)]

    return change


def demand_cookie(server):
    """Make a server answer the first ClientHello with a HelloVerifyRequest."""
    handshake = server._handshake
    receive = handshake.receive

    def first_receive(message):
        handshake.receive = receive
        handshake.context.send(Kind.HELLO_VERIFY_REQUEST, b"\xfe\xff%c%b" % (len(COOKIE), COOKIE))
        handshake.context.transcript.clear()

    handshake.receive = first_receive


def ask_no_certificate(server):
    """Make a server send no CertificateRequest, and expect no proof from its client."""
    rewrite(server, edit(Kind.CERTIFICATE_REQUEST, lambda _: None))
    handshake = server._handshake
    receive = handshake.receive
    skips = {
        State.S12_CERTIFICATE: State.S12_KEY_EXCHANGE,
        State.S12_VERIFY: State.S12_FINISHED,
        State.S13_CERTIFICATE: State.S13_FINISHED,
    }

    def receive_and_skip(message):
        receive(message)
        handshake.state = skips.get(handshake.state, handshake.state)

    handshake.receive = receive_and_skip


def make_path(flow, kind="p256"):
    """`flow` is "1.2", "1.2 cookie", "1.3", "1.3 retry" or "1.3 small hello".

    `attack` also takes "1.2 unasked" and "1.3 unasked", which have no CertificateRequest.
    """
    version = flow[:3]
    narrow = {"GROUPS": (profile.SECP256R1,)} if flow == "1.3 retry" else None
    path = Path(endpoint("client", version, kind), endpoint("server", version, kind, narrow=narrow))
    if flow == "1.2 cookie":
        demand_cookie(path.server)
    path.client.may_fragment_hello = flow != "1.3 small hello"
    return path


def attack(flow, victim, change, kind="p256"):
    """Run a handshake in which the victim's peer applies the change."""
    path = make_path(flow, kind)
    rewrite(path.ends[OTHER[victim]], change)
    if flow.endswith("unasked"):
        ask_no_certificate(path.server)
    return path.start()


def assert_refused(path, victim, reason="", *, proved=False):
    """`proved` is for a peer that misbehaves only after a correct Finished."""
    end = path.ends[victim]
    assert victim not in path.connected_at
    assert (end.state, end.srtp_keys, path.received[victim]) == ("failed", None, [])
    assert (end.stats().remote_fingerprint is not None) == proved
    assert end.protect([b"secret"]) == []
    assert reason in end.failure_reason
