"""The classic attacks on a TLS state machine, by name."""

import attrs
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from trio_rtc._model.certificate import key_and_der
from trio_rtc._proto.dtls import handshake12, handshake13, hello, profile, signatures
from trio_rtc._proto.dtls.key_exchange import KeyOffer
from trio_rtc._proto.dtls.messages import (
    ClientHello,
    HandshakeMessage,
    ServerHello,
    Signature,
    UseSrtp,
)
from trio_rtc._proto.dtls.table import TABLE, HandshakeState
from trio_rtc._proto.dtls.wire import (
    ALERT,
    APPLICATION_DATA,
    HANDSHAKE,
    Alert,
    ExtensionType,
    Kind,
    codes,
    tagged_vectors,
    vector,
)

from .peers import OTHER, Path, certificate, connected, endpoint
from .rogue import (
    COOKIE,
    assert_refused,
    attack,
    context_of,
    edit,
    make_path,
    reconfigure,
    rewrite,
)

both_victims = pytest.mark.parametrize("victim", ["client", "server"])
both_versions = pytest.mark.parametrize("version", ["1.2", "1.3"])


def edit_hello(kind, extensions=None, only=None, **fields):
    """Change a hello's fields and extensions (None removes one); in the `only`-th message alone."""

    def change(index, this_kind, body):
        if this_kind != kind or only not in (None, index):
            return [(this_kind, body)]
        old = (ClientHello if kind == Kind.CLIENT_HELLO else ServerHello).parse(body)
        merged = {k: v for k, v in (old.extensions | (extensions or {})).items() if v is not None}
        return [(kind, attrs.evolve(old, extensions=merged, **fields).serialize())]

    return change


def signed_message(version, victim):
    is_key_exchange = (version, victim) == ("1.2", "client")
    return Kind.SERVER_KEY_EXCHANGE if is_key_exchange else Kind.CERTIFICATE_VERIFY


def test_every_road_through_the_table_passes_all_three_checks():
    def roads(state, events):
        if state is HandshakeState.CONNECTED:
            yield events
            return
        for event, following in TABLE[state].moves.items():
            if following is not state:
                yield from roads(following, [*events, event])

    all_roads = [*roads(HandshakeState.C_HELLO, []), *roads(HandshakeState.S_HELLO, [])]
    assert len(all_roads) == 11
    for road in all_roads:
        [signed] = {Kind.CERTIFICATE_VERIFY, Kind.SERVER_KEY_EXCHANGE} & set(road)
        assert road.index(Kind.CERTIFICATE) < road.index(signed) < road.index(Kind.FINISHED)


@both_versions
@both_victims
def test_a_stranger_with_a_valid_certificate_of_its_own(version, victim):
    path = make_path(version)
    key, der = key_and_der(certificate("stranger"))
    reconfigure(path.ends[OTHER[victim]], key=key, certificate=der)
    assert_refused(path.start(), victim, "does not match the fingerprint")
    assert "wrong fingerprint" in path.ends[OTHER[victim]].failure_reason


@both_versions
@both_victims
def test_the_right_certificate_behind_a_strangers_in_the_chain(version, victim):
    path = make_path(version)
    key, der = key_and_der(certificate("stranger"))
    ending, context = (b"\0\0", b"\0") if version == "1.3" else (b"", b"")
    chain = [der, key_and_der(certificate(OTHER[victim]))[1]]
    body = context + vector(3, b"".join(vector(3, entry) + ending for entry in chain))
    reconfigure(path.ends[OTHER[victim]], key=key)
    rewrite(path.ends[OTHER[victim]], edit(Kind.CERTIFICATE, lambda _: body))
    assert_refused(path.start(), victim, "does not match the fingerprint")


@both_versions
@both_victims
def test_an_empty_certificate(version, victim):
    empty = bytes(4 if version == "1.3" else 3)
    path = attack(version, victim, edit(Kind.CERTIFICATE, lambda _: empty))
    assert_refused(path, victim, "sent no certificate")


@both_versions
@both_victims
def test_a_missing_certificate_verify(version, victim):
    path = attack(version, victim, edit(signed_message(version, victim), lambda _: None))
    # A 1.2 server never gets the keys to read the Finished that comes in its place.
    waits = (version, victim) == ("1.2", "server")
    assert_refused(path, victim, "the peer's certificate_verify" if waits else "unexpected")


@both_versions
@both_victims
@pytest.mark.parametrize("kind", ["p256", "rsa2048"])
def test_a_forged_signature_by_a_peer_that_copied_the_certificate(version, victim, kind):
    path = make_path(version, kind)
    other_key = (
        ec.generate_private_key(ec.SECP256R1())
        if kind == "p256"
        else rsa.generate_private_key(65537, 1024)
    )
    reconfigure(path.ends[OTHER[victim]], key=other_key)
    assert_refused(path.start(), victim, "not made by its certificate's key")


@both_victims
def test_a_signature_reflected_from_the_other_role(victim, monkeypatch):
    path = make_path("1.3")
    sign = signatures.sign
    rogue_key = context_of(path.ends[OTHER[victim]]).config.key

    def sign_as_victim(key, scheme, content):
        if key is rogue_key:
            content = handshake13.signed_content(victim, content[-32:])
        return sign(key, scheme, content)

    monkeypatch.setattr(signatures, "sign", sign_as_victim)
    assert_refused(path.start(), victim, "not made by its certificate's key")


@both_victims
@pytest.mark.parametrize("scheme", [0x0401, 0x0201, 0x0403], ids=["pkcs1", "sha-1", "ecdsa"])
def test_a_signature_scheme_that_1_3_forbids_for_the_key(victim, scheme):
    def relabel(body):
        return Signature(scheme, Signature.parse(body).value).serialize()

    path = attack("1.3", victim, edit(Kind.CERTIFICATE_VERIFY, relabel), "rsa2048")
    assert_refused(path, victim, "not allowed")


@both_versions
@both_victims
def test_a_wrong_finished(version, victim):
    path = attack(version, victim, edit(Kind.FINISHED, lambda body: bytes(len(body))))
    assert_refused(path, victim, "Finished is wrong")


def precede(rogue, kind, add_record):
    """Have the rogue put a record of its choice before one of its messages."""

    def change(_, this_kind, body):
        if this_kind == kind:
            add_record(rogue._reliability.flights)
        return [(this_kind, body)]

    rewrite(rogue, change)


@both_victims
def test_an_early_change_cipher_spec_changes_no_keys(victim):
    # It has no message number, so it can't be told from one that overtook its flight.
    path = make_path("1.2")
    precede(path.ends[OTHER[victim]], Kind.CERTIFICATE, lambda f: f.add_change_cipher_spec())
    inbound, seen = path.ends[victim]._inbound, []
    context = context_of(path.ends[victim])
    check = context.check_signature
    context.check_signature = lambda *args: (seen.append(inbound.newest), check(*args))
    path.start().assert_works()
    assert seen == [None]


@both_victims
def test_an_early_change_cipher_spec_does_not_skip_to_finished(victim):
    path = make_path("1.2")
    rogue = path.ends[OTHER[victim]]
    rewrite(rogue, edit(signed_message("1.2", victim), lambda _: None))
    precede(rogue, Kind.CERTIFICATE, lambda flights: flights.add_change_cipher_spec())
    assert_refused(path.start(), victim)


@both_victims
def test_a_finished_without_change_cipher_spec(victim, monkeypatch):
    path = make_path("1.2")
    monkeypatch.setattr(path.ends[victim]._handshake, "receive_change_cipher_spec", lambda: None)
    assert_refused(path.start(), victim, "waiting for the peer's finished")


@both_victims
def test_a_finished_in_plaintext(victim):
    path = make_path("1.2")
    context = context_of(path.ends[OTHER[victim]])
    outbound, send = context.outbound, context.send
    plaintext = outbound.writer

    def send_in_plaintext(kind, body):
        keys = outbound.epoch, outbound.writer
        outbound.epoch, outbound.writer = 0, plaintext
        send(kind, body)
        outbound.epoch, outbound.writer = keys

    context.send = send_in_plaintext
    assert_refused(path.start(), victim, "waiting for the peer's finished")


@both_victims
def test_application_data_under_handshake_keys(victim):
    path = make_path("1.3")
    precede(path.ends[OTHER[victim]], Kind.FINISHED, lambda f: f.add_record(APPLICATION_DATA, b"x"))
    assert_refused(path.start(), victim, "data before it finished")


@both_victims
def test_close_notify_under_handshake_keys_is_not_a_clean_close(victim):
    # Anybody on the path can agree on these keys; they prove nothing of who the peer is.
    path = make_path("1.3")
    goodbye = bytes([1, Alert.CLOSE_NOTIFY])
    precede(path.ends[OTHER[victim]], Kind.CERTIFICATE, lambda f: f.add_record(ALERT, goodbye))
    assert_refused(path.start(), victim, "hung up during the DTLS handshake")


@both_victims
def test_application_data_in_plaintext_is_dropped(victim):
    path = make_path("1.2")
    rogue = path.ends[OTHER[victim]]
    precede(rogue, Kind.CERTIFICATE, lambda flights: flights.add_record(APPLICATION_DATA, b"x"))
    path.start()
    assert (path.received[victim], path.ends[victim].dropped) == ([], 1)
    path.assert_works()


@both_victims
def test_application_data_before_a_wrong_finished_is_never_delivered(victim):
    path = make_path("1.2")
    rogue = path.ends[OTHER[victim]]
    rewrite(rogue, edit(Kind.FINISHED, lambda body: bytes(len(body))))
    precede(rogue, Kind.FINISHED, lambda flights: flights.add_record(APPLICATION_DATA, b"x"))
    assert_refused(path.start(), victim, "Finished is wrong")


def compressed(share):
    return bytes([2 + share[-1] % 2]) + share[1:33]


BAD_SHARES = {
    "off the curve": (profile.SECP256R1, lambda share: share[:-1] + bytes([share[-1] ^ 1])),
    "infinity": (profile.SECP256R1, lambda share: b"\0"),
    "compressed": (profile.SECP256R1, compressed),
    "x25519 zero": (profile.X25519, lambda share: bytes(32)),
    "x25519 one": (profile.X25519, lambda share: b"\x01" + bytes(31)),
    "x25519 short": (profile.X25519, lambda share: share[1:]),
    "hybrid zero": (profile.X25519MLKEM768, lambda share: share[:-32] + bytes(32)),
    "hybrid short": (profile.X25519MLKEM768, lambda share: share[1:]),
}


@both_victims
@pytest.mark.parametrize(
    ("version", "name"),
    [(v, name) for v in ("1.2", "1.3") for name in BAD_SHARES if v == "1.3" or "hy" not in name],
)
def test_an_invalid_curve_point_though_properly_signed(version, victim, name, monkeypatch):
    group, spoil = BAD_SHARES[name]
    module = handshake12 if version == "1.2" else handshake13
    answer = module.answer_offer

    def bad_offer(group):
        offer = KeyOffer(group)
        offer.share = spoil(offer.share)
        return offer

    def bad_answer(group, share):
        reply, secret = answer(group, share)
        return spoil(reply), secret

    if (version, victim) == ("1.2", "client"):
        monkeypatch.setattr(handshake12, "KeyOffer", bad_offer)
    elif (version, victim) == ("1.3", "server"):
        monkeypatch.setattr(hello, "KeyOffer", bad_offer)
    else:
        monkeypatch.setattr(module, "answer_offer", bad_answer)
    narrow = {"GROUPS": (group,), "FIRST_KEY_SHARES": (group,)}
    path = Path(*(endpoint(role, version, narrow=narrow) for role in ("client", "server")))
    assert_refused(path.start(), victim, "key share is invalid")


def test_an_ml_kem_key_with_coefficients_out_of_range():
    share = b"\xff" * 1184 + KeyOffer(profile.X25519).share
    shares = {ExtensionType.KEY_SHARE: tagged_vectors({profile.X25519MLKEM768: share})}
    path = attack("1.3", "server", edit_hello(Kind.CLIENT_HELLO, shares))
    assert_refused(path, "server", "key share is invalid")


def test_a_forced_downgrade_is_seen_by_the_client():
    # To the server this looks just as if the path had taken 1.3 out of the ClientHello.
    strip = edit_hello(Kind.CLIENT_HELLO, {ExtensionType.SUPPORTED_VERSIONS: None})
    path = attack("1.3", "server", strip)
    assert_refused(path, "client", "forced a downgrade")
    assert_refused(path, "server", "illegal_parameter")


def test_a_forced_downgrade_with_the_marker_erased_breaks_the_signature():
    path = make_path("1.3")
    rewrite(path.client, edit_hello(Kind.CLIENT_HELLO, {ExtensionType.SUPPORTED_VERSIONS: None}))
    rewrite(path.server, edit_hello(Kind.SERVER_HELLO, random=bytes(32)))
    assert_refused(path.start(), "client", "not made by its certificate's key")


@pytest.mark.parametrize(("server", "marked"), [("1.3", True), ("1.2", False)])
def test_a_server_marks_its_random_only_if_it_has_1_3(server, marked):
    path = Path(endpoint("client", "1.2"), endpoint("server", server)).start().assert_works()
    first_flight = next(datagram for role, datagram in path.sent if role == "server")
    assert (b"DOWNGRD\x01" in first_flight) == marked


def test_the_path_cannot_take_out_the_extended_master_secret():
    path = make_path("1.2")
    strip = edit_hello(Kind.CLIENT_HELLO, {ExtensionType.EXTENDED_MASTER_SECRET: None})
    receive = path.server._handshake.receive

    def receive_stripped(message):
        [(_, body)] = strip(0, message.kind, message.body)
        receive(attrs.evolve(message, body=body))

    path.server._handshake.receive = receive_stripped
    assert_refused(path.start(), "server", "not made by its certificate's key")
    assert_refused(path, "client", "decrypt_error")


def test_a_1_2_server_may_list_its_groups_as_webrtc_rs_does():
    groups = {ExtensionType.SUPPORTED_GROUPS: codes([profile.SECP256R1, profile.X25519])}
    attack("1.2", "client", edit_hello(Kind.SERVER_HELLO, groups)).assert_works()


def test_a_client_answers_a_cookie_and_still_offers_1_3():
    path = make_path("1.2 cookie")
    reconfigure(path.client, versions=profile.VERSIONS)
    hellos = []
    rewrite(path.client, edit(Kind.CLIENT_HELLO, lambda body: hellos.append(body) or body))
    path.start().assert_works()
    first, second = map(ClientHello.parse, hellos)
    assert second == attrs.evolve(first, cookie=COOKIE)


def test_a_client_echoes_the_cookie_of_a_hello_retry_request():
    path = make_path("1.3 retry")
    cookie = {ExtensionType.COOKIE: vector(2, COOKIE)}
    rewrite(path.server, edit_hello(Kind.SERVER_HELLO, cookie, only=0))
    hellos = []
    rewrite(path.client, edit(Kind.CLIENT_HELLO, lambda body: hellos.append(body) or body))
    path.start()
    assert ClientHello.parse(hellos[1]).extensions[ExtensionType.COOKIE] == vector(2, COOKIE)


def test_a_hello_request_during_the_handshake_is_ignored():
    path = make_path("1.2")
    precede(path.server, Kind.SERVER_HELLO_DONE, lambda f: f.add(Kind.HELLO_REQUEST, b""))
    assert path.start().assert_works().client.state == "connected"


@pytest.mark.parametrize("kind", ["p256", "rsa2048"])
def test_a_1_2_client_need_not_list_its_signature_schemes(kind):
    change = edit_hello(Kind.CLIENT_HELLO, extensions={ExtensionType.SIGNATURE_ALGORITHMS: None})
    attack("1.2", "server", change, kind).assert_works()


def test_a_1_2_server_need_not_list_our_type_of_certificate():
    only_rsa = edit(Kind.CERTIFICATE_REQUEST, lambda body: b"\1\1" + body[1 + body[0] :])
    attack("1.2", "client", only_rsa).assert_works()


E = ExtensionType
P256_SHARE = tagged_vectors({profile.SECP256R1: KeyOffer(profile.SECP256R1).share})


@pytest.mark.parametrize(
    ("flow", "changes", "reason"),
    [
        ("1.2", {"version": 0xFEFF}, "neither DTLS 1.2 nor 1.3"),
        ("1.2", {"version": 0x0303}, "neither DTLS 1.2 nor 1.3"),
        ("1.2", {"suites": (0xC009, 0x002F)}, "no cipher suite"),
        ("1.2", {"suites": (0xC02F,)}, "no cipher suite for an ECDSA certificate"),
        ("1.2", {"compressions": b"\x01"}, "no compression method"),
        ("1.2", {"session_id": bytes(33)}, "malformed ClientHello"),
        ("1.2", {"extensions": {E.EXTENDED_MASTER_SECRET: b"x"}}, "malformed extended_master"),
        ("1.2", {"extensions": {E.RENEGOTIATION_INFO: b"\x01x"}}, "renegotiation"),
        ("1.2", {"extensions": {E.SUPPORTED_GROUPS: codes([0x11EC])}}, "no key exchange group"),
        ("1.2", {"extensions": {E.SIGNATURE_ALGORITHMS: codes([0x0203])}}, "accepts no signature"),
        ("1.3", {"extensions": {E.SIGNATURE_ALGORITHMS: None}}, "no signature_algorithms"),
        ("1.3", {"extensions": {E.SUPPORTED_VERSIONS: None}, "suites": (0x5600,)}, "downgrade"),
        ("1.3", {"extensions": {E.SUPPORTED_VERSIONS: codes([0xFEFF], 1)}}, "neither DTLS"),
        ("1.3", {"suites": (0x1303,)}, "no cipher suite"),
        ("1.3", {"cookie": b"x"}, "1.3 has retired"),
        ("1.3", {"extensions": {E.KEY_SHARE: None}}, "no key_share"),
        (
            "1.3",
            {"extensions": {E.KEY_SHARE: b"\0\0", E.SUPPORTED_GROUPS: codes([0x0100])}},
            "no key exchange group",
        ),
        ("1.3 retry", {"only": 1, "random": bytes(32)}, "not what we asked for"),
        ("1.3 retry", {"only": 1, "extensions": {E.KEY_SHARE: b"\0\0"}}, "unexpected"),
        ("1.3 retry", {"only": 1, "extensions": {E.SUPPORTED_VERSIONS: None}}, "unexpected"),
    ],
)
def test_an_unacceptable_client_hello(flow, changes, reason):
    path = attack(flow, "server", edit_hello(Kind.CLIENT_HELLO, **changes))
    assert_refused(path, "server", reason)


@pytest.mark.parametrize(
    ("flow", "changes", "reason"),
    [
        ("1.2", {"version": 0xFEFF}, "neither DTLS 1.2 nor 1.3"),
        ("1.2", {"suite": 0xC009}, "cipher suite is not one"),
        ("1.2", {"suite": 0x1301}, "cipher suite is not one"),
        ("1.2", {"suite": 0xC02F}, "does not suit its cipher suite"),
        ("1.2", {"extensions": {E.EXTENDED_MASTER_SECRET: b"x"}}, "malformed extended_master"),
        ("1.2", {"extensions": {35: b""}}, "extension out of place"),
        ("1.2", {"extensions": {E.SUPPORTED_VERSIONS: b"\xfe\xfc"}}, "version is not one"),
        ("1.2", {"extensions": {E.USE_SRTP: UseSrtp((7,), b"mki").serialize()}}, "SRTP profile"),
        ("1.2", {"extensions": {E.USE_SRTP: UseSrtp((7, 1)).serialize()}}, "SRTP profile"),
        ("1.3", {"suite": 0xC02B}, "cipher suite is not one"),
        ("1.3", {"session_id": b"x"}, "session id"),
        ("1.3", {"extensions": {E.PRE_SHARED_KEY: b"\0\0"}}, "out of place: pre_shared_key"),
        ("1.3", {"extensions": {E.KEY_SHARE: P256_SHARE[2:]}}, "group is not one"),
        ("1.3 retry", {"only": 0, "extensions": {E.KEY_SHARE: None}}, "asks nothing"),
        ("1.3 retry", {"only": 0, "extensions": {E.KEY_SHARE: b"\0\x1d"}}, "group is not one"),
        ("1.3 retry", {"only": 0, "extensions": {E.COOKIE: b"\0\0"}}, "malformed cookie"),
        ("1.3 retry", {"only": 1, "suite": 0x1302}, "cipher suite is not one"),
        ("1.3 retry", {"only": 1, "extensions": {E.SUPPORTED_VERSIONS: None}}, "unexpected"),
    ],
)
def test_an_unacceptable_server_hello(flow, changes, reason):
    path = attack(flow, "client", edit_hello(Kind.SERVER_HELLO, **changes))
    assert_refused(path, "client", reason)


def renegotiate(path, victim):
    kind = Kind.CLIENT_HELLO if victim == "server" else Kind.HELLO_REQUEST
    rogue = path.ends[OTHER[victim]]
    is_1_3 = rogue.stats().version == "1.3"
    message = HandshakeMessage(kind, rogue._reliability.flights._sequence if is_1_3 else 0, b"")
    end = path.ends[victim]
    end.receive([rogue._writer.seal(HANDSHAKE, message.fragment())], path.now)
    [answer] = end.poll_output()
    content_type, _, content = rogue._reader.open(answer)
    return content_type, content


@both_victims
def test_a_renegotiation_attempt_in_1_2_is_declined_and_data_goes_on(victim):
    path = connected("1.2")
    assert renegotiate(path, victim) == (ALERT, bytes([1, Alert.NO_RENEGOTIATION]))
    path.assert_works()


@both_victims
def test_a_renegotiation_attempt_in_1_3_is_fatal(victim):
    path = connected("1.3")
    assert renegotiate(path, victim) == (ALERT, bytes([2, Alert.UNEXPECTED_MESSAGE]))
    assert "after the handshake" in path.ends[victim].failure_reason
