"""The TURN client against a server whose every answer the test writes."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._proto.stun import (
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    long_term_key,
    pack_error,
    pack_uint32,
    pack_xor_address,
)
from trio_rtc._proto.turn import TurnClient, peers

KEY = long_term_key("me", b"realm", "secret")
CHALLENGE = [(Attribute.REALM, b"realm"), (Attribute.NONCE, b"nonce")]
RELAYED, PEER = ("192.0.2.1", 5000), ("192.0.2.9", 6000)


class Script:
    def __init__(self, *, reliable=False):
        self.now = 0.0
        self.client = TurnClient("me", "secret", reliable=reliable, now=0.0)

    def sent(self):
        return [Message.parse(data) for data in self.client.poll_output()]

    def request(self, method):
        (request,) = self.sent()
        assert request.method == method
        return request

    def answer(self, request, attributes=(), *, error=None, key=KEY):
        kind = MessageClass.ERROR if error else MessageClass.SUCCESS
        if error:
            attributes = [(Attribute.ERROR_CODE, pack_error(ErrorCode(error))), *attributes]
        response = Message(request.method, kind, request.transaction_id, attributes)
        self.client.receive([response.serialize(key)], self.now)

    def signed_allocate(self):
        self.answer(self.request(Method.ALLOCATE), CHALLENGE, error=401, key=None)
        return self.request(Method.ALLOCATE)

    def grant(self, request, *, lifetime=600, relayed=RELAYED, key=KEY):
        attributes = [
            (Attribute.XOR_RELAYED_ADDRESS, pack_xor_address(relayed, request.transaction_id)),
            (Attribute.LIFETIME, pack_uint32(lifetime)),
        ]
        self.answer(request, attributes, key=key)
        return self

    def tick(self):
        self.now = self.client.deadline
        self.client.handle_timeout(self.now)

    def serve_until(self, end):
        """Grant every request, and return their methods."""
        methods = []
        while self.now < end:
            for request in self.sent():
                methods.append(request.method)
                self.answer(request)
            self.tick()
        for request in self.sent():
            self.answer(request)
        return methods


def allocated(**options):
    script = Script()
    return script.grant(script.signed_allocate(), **options)


def test_the_second_request_is_signed():
    request = Script().signed_allocate()
    assert request.verify(KEY)
    assert request.get(Attribute.REQUESTED_TRANSPORT) == b"\x11\0\0\0"
    assert request.get(Attribute.NONCE) == b"nonce"


def test_a_server_may_ask_for_no_credentials():
    script = Script()
    script.grant(script.request(Method.ALLOCATE), key=None)
    assert script.client.relayed_address == RELAYED


@pytest.mark.parametrize("key", [None, b"another key"])
def test_a_forged_success_is_dropped(key):
    script = Script()
    request = script.signed_allocate()
    script.grant(request, key=key)
    assert (script.client.state, script.client.dropped) == ("allocating", 1)
    assert script.grant(request).client.state == "allocated"


def test_endless_stale_nonces_end():
    script = Script()
    rounds = 0
    while requests := script.sent():
        script.answer(requests[0], CHALLENGE, error=438, key=None)
        rounds += 1
    assert rounds == 4
    assert "438" in script.client.failure.reason


@pytest.mark.parametrize(("reliable", "retransmits"), [(False, True), (True, False)])
def test_a_silent_server(reliable, retransmits):
    script = Script(reliable=reliable)
    while script.client.deadline < math.inf:
        script.tick()
    assert (len(script.sent()) > 1) == retransmits
    assert "did not answer" in script.client.failure.reason


def test_an_ipv6_only_server():
    script = Script()
    script.answer(script.signed_allocate(), error=440)
    request = script.request(Method.ALLOCATE)
    assert request.get(Attribute.REQUESTED_ADDRESS_FAMILY) == b"\2\0\0\0"
    script.grant(request, relayed=("2001:db8::1", 5000))
    assert script.client.wrap([b"x"], PEER, 0) == ([], 1)


def test_a_success_without_an_address():
    script = Script()
    script.answer(script.signed_allocate())
    assert "malformed" in script.client.failure.reason


def test_a_short_lifetime_is_refreshed_in_time():
    script = allocated(lifetime=10)
    script.tick()
    assert script.now < 10
    script.request(Method.REFRESH)


def test_refused_refreshes_keep_the_allocation_until_it_expires():
    script = allocated()
    while script.client.state == "allocated":
        script.tick()
        for request in script.sent():
            script.answer(request, error=441)
    assert script.now == 600
    assert "credential" in script.client.failure.reason


def test_a_few_datagrams_wait_for_their_permission():
    script = allocated()
    assert script.client.wrap([b"x"] * 10, PEER, 0) == ([], 10 - peers.MAX_HELD)
    script.answer(script.request(Method.CREATE_PERMISSION))
    sent = [
        (m.get(Attribute.DATA), m.get_xor_address(Attribute.XOR_PEER_ADDRESS))
        for m in script.sent()
    ]
    assert sent == [(b"x", PEER)] * peers.MAX_HELD


def test_a_forbidden_peer_is_reported_and_not_asked_for_again():
    script = allocated()
    script.client.wrap([b"x"], PEER, 0)
    script.answer(script.request(Method.CREATE_PERMISSION), error=403)
    assert "403" in dict(script.client.poll_events())[PEER]
    assert script.client.wrap([b"x"], PEER, 0) == ([], 1)
    assert script.sent() == []


@pytest.mark.parametrize("method", [Method.CREATE_PERMISSION, Method.CHANNEL_BIND])
def test_a_busy_server_is_asked_again(method):
    script = allocated()
    if method == Method.CHANNEL_BIND:
        script.client.bind_channel(PEER, 0)
    else:
        script.client.permit(PEER[0], 0)
    script.answer(script.request(method), error=508)
    script.tick()
    script.request(method)


def test_a_refused_channel_leaves_send_indications():
    script = allocated()
    script.client.permit(PEER[0], 0)
    script.answer(script.request(Method.CREATE_PERMISSION))
    script.client.bind_channel(PEER, 0)
    script.answer(script.request(Method.CHANNEL_BIND), error=400)
    script.client.bind_channel(PEER, 0)
    assert script.sent() == []
    (message,), _ = script.client.wrap([b"x"], PEER, 0)
    assert Message.parse(message).method == Method.SEND


def test_channel_data_may_overtake_the_answer_to_the_bind():
    script = allocated()
    script.client.bind_channel(PEER, 0)
    assert script.client.receive([b"\x40\0\0\2hi", b"\x40\1\0\2no"], 0)[0] == {PEER: [b"hi"]}
    assert script.client.dropped == 1


def test_what_is_unused_or_forgotten_lapses():
    script = allocated()
    script.client.permit("192.0.2.8", 0)
    script.client.bind_channel(PEER, 0)
    script.client.forget(PEER)
    script.serve_until(500)
    assert set(script.serve_until(2000)) == {Method.REFRESH}
    assert script.client.receive([b"\x40\0\0\2hi"], script.now)[0] == {}


def test_a_forgotten_peer_gets_its_old_channel_back():
    script = allocated()
    script.client.bind_channel(PEER, 0)
    script.client.forget(PEER)
    script.serve_until(300)
    script.client.bind_channel(("192.0.2.8", 1), script.now)
    script.client.bind_channel(PEER, script.now)
    assert [m.get(Attribute.CHANNEL_NUMBER) for m in script.sent()] == [
        b"\x40\1\0\0",
        b"\x40\0\0\0",
    ]


def test_permissions_and_channels_are_bounded():
    script = allocated()
    for number in range(1000):
        ip = f"10.0.{number // 256}.{number % 256}"
        script.client.permit(ip, 0)
        script.client.bind_channel((ip, 1), 0)
    assert len(script.sent()) == peers.MAX_PERMISSIONS + peers.MAX_CHANNELS


def test_release_while_the_allocation_is_on_its_way():
    script = Script()
    script.signed_allocate()
    script.client.release(0)
    request = script.request(Method.REFRESH)
    assert request.get_uint32(Attribute.LIFETIME) == 0
    script.answer(request, error=437)
    assert (script.client.state, script.client.failure) == ("ended", None)


@settings(derandomize=True, max_examples=200)
@given(
    st.booleans(),
    st.sampled_from(MessageClass),
    st.lists(st.tuples(st.sampled_from(Attribute), st.binary(max_size=8)), max_size=4),
    st.binary(max_size=30),
)
def test_nothing_from_a_server_raises(established, kind, attributes, junk):
    script = allocated() if established else Script()
    script.client.bind_channel(PEER, 0)
    script.tick()
    messages = [
        Message(method, kind, request.transaction_id, attributes).serialize(KEY)
        for request in script.sent()
        for method in (request.method, Method.DATA)
    ]
    script.client.receive([*messages, junk], script.now)
    assert script.client.deadline > script.now
