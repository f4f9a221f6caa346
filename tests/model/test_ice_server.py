"""Server URLs as people write them."""

import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._model.ice_server import IceServer, ServerUrl, server_urls

LOGIN = {"username": "me", "credential": "hunter2"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # The examples of RFC 7064 A.1 and RFC 7065 A.1.
        ("stun:example.org", (False, "example.org", 3478, "udp")),
        ("stuns:example.org", (False, "example.org", 5349, "tls")),
        ("stun:example.org:8000", (False, "example.org", 8000, "udp")),
        ("turn:example.org", (True, "example.org", 3478, "udp")),
        ("turns:example.org", (True, "example.org", 5349, "tls")),
        ("turn:example.org:8000", (True, "example.org", 8000, "udp")),
        ("turn:example.org?transport=udp", (True, "example.org", 3478, "udp")),
        ("turn:example.org?transport=tcp", (True, "example.org", 3478, "tcp")),
        ("turns:example.org?transport=tcp", (True, "example.org", 5349, "tls")),
        ("stun:[2001:db8::1]:3478", (False, "2001:db8::1", 3478, "udp")),
        ("stun:[2001:DB8:0::1]", (False, "2001:db8::1", 3478, "udp")),
        ("STUN:host", (False, "host", 3478, "udp")),
        ("stun:host?transport=udp", (False, "host", 3478, "udp")),
        ("TURN:Host.Example.?Transport=TCP", (True, "host.example.", 3478, "tcp")),
        ("\ufeffstun:192.0.2.1:19302 \r\n", (False, "192.0.2.1", 19302, "udp")),
        ("stun:bücher.example", (False, "xn--bcher-kva.example", 3478, "udp")),
        ("turn:coturn_1:", (True, "coturn_1", 3478, "udp")),
    ],
)
def test_good_urls(text, expected):
    (url,) = server_urls(IceServer(text, **LOGIN))
    assert (url.relay, url.host, url.port, url.transport) == expected
    assert url.text == text


@pytest.mark.parametrize(
    "text",
    [
        *("", "host", "http://host", "stun:", "stun://host", "stun:host/path", "stun:a b"),
        *("stun:host:0", "stun:host:65536", "stun:host:port", "stun:2001:db8::1", "stun:[::1"),
        *("stun:[host]", "stun:[fe80::1%eth0]", "stun:999.1.1.1", "stun:a..b", "stun:a\nb"),
        *("turn:host?transport=sctp", "stun:" + "a." * 200),
    ],
)
def test_a_bad_url_is_named(text):
    with pytest.raises(ValueError, match="bad ICE server URL") as caught:
        IceServer(["stun:fine", text], **LOGIN)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize("login", [{}, {"username": "me"}, {"credential": "x"}])
def test_turn_needs_credentials(login):
    with pytest.raises(ValueError, match=r"'turn:host'.*username and a credential"):
        IceServer("turn:host", **login)


def test_a_password_is_never_shown():
    assert "hunter2" not in repr(IceServer("turn:host", **LOGIN))
    with pytest.raises(ValueError, match="not in the URL") as caught:
        IceServer("turn:me:hunter2@host")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("value", "urls"),
    [
        ({"urls": "turn:a", **LOGIN}, "turn:a"),
        ({"urls": ["turn:a"], "credentialType": "password", **LOGIN}, ["turn:a"]),
        ({"url": "turn:a", **LOGIN}, "turn:a"),
        ({"url": "turn:a", "urls": ["turn:a", "stun:a"], **LOGIN}, ["turn:a", "stun:a"]),
        ({"uris": ["turn:a"], "username": "me", "password": "hunter2", "ttl": 600}, ["turn:a"]),
        ({"Uris": ["turn:a"], "Username": "me", "Password": "hunter2", "Ttl": 300}, ["turn:a"]),
        ({"urls": "turns:a?transport=udp", **LOGIN}, "turns:a?transport=udp"),
    ],
)
def test_json_as_browsers_and_providers_write_it(value, urls):
    assert IceServer.from_dict(value) == IceServer(urls, **LOGIN)


def test_json_with_nulls_and_a_number():
    value = {"urls": "stun:a", "username": None, "credential": None, "credentialType": None}
    assert IceServer.from_dict(value) == IceServer("stun:a")
    value = {"urls": "turn:a", "username": 1700000000, "credential": "x"}
    assert IceServer.from_dict(value).username == "1700000000"


def test_json_loses_only_its_bad_urls(caplog):
    urls = ["turn:a", "quic:a", "stun:a", "turn:me:hunter2@a"]
    assert IceServer.from_dict({"urls": urls}) == IceServer(["stun:a"])
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3
    assert "'quic:a'" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        ([{"urls": "stun:a"}], TypeError, "mapping"),
        ({"iceServers": [{"urls": "stun:a"}]}, ValueError, "each entry"),
        ({"urls": []}, ValueError, "needs 'urls'"),
        ({"urls": 7}, TypeError, "urls must be"),
        ({"urls": ["http://a", "turn:a"]}, ValueError, "'http://a'"),
        ({"urls": "turn:a"}, ValueError, "username and a credential"),
        ({"urls": "turn:a", "username": "me", "credential": {}}, TypeError, "credential"),
        ({"urls": "turn:a", "credentialType": "oauth", **LOGIN}, ValueError, "OAuth"),
    ],
)
def test_json_with_nothing_usable(value, error, words):
    with pytest.raises(error, match=words):
        IceServer.from_dict(value)


def test_a_list_of_urls_is_copied():
    urls = ["stun:a", "stun:b"]
    server = IceServer(urls)
    urls.clear()
    assert server.urls == ("stun:a", "stun:b")
    assert hash(server) == hash(IceServer(("stun:a", "stun:b")))


@pytest.mark.parametrize(
    ("urls", "options", "error"),
    [
        (None, {}, TypeError),
        ([b"stun:a"], {}, TypeError),
        ([], {}, ValueError),
        ("stun:a", {"credential": b"x"}, TypeError),
        ("stun:a", {"credential": "read from a file\n"}, ValueError),
        ("stun:a", {"username": "x" * 600}, ValueError),
        ("stun:a", {"ssl_context": True}, TypeError),
        ("stun:a", {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)}, ValueError),
    ],
)
def test_bad_arguments(urls, options, error):
    with pytest.raises(error):
        IceServer(urls, **options)


@settings(derandomize=True)
@given(st.sampled_from(["", "stun:", "turns:", "turn:["]), st.text())
def test_only_value_error(prefix, text):
    try:
        url = ServerUrl.parse(prefix + text)
    except ValueError as error:
        assert "bad ICE server URL" in str(error)
    else:
        assert url.host.isascii()


@settings(derandomize=True)
@given(st.ip_addresses(), st.integers(1, 65535))
def test_addresses_round_trip(ip, port):
    url = ServerUrl.parse(f"stun:[{ip}]:{port}" if ip.version == 6 else f"stun:{ip}:{port}")
    assert (url.host, url.port) == (str(ip), port)
