"""STUN and TURN servers as the application names them (RFC 7064, RFC 7065)."""

import ipaddress
import re
import ssl
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import attrs

from .._log import get_logger

logger = get_logger("trio_rtc.ice")

ServerTransport: TypeAlias = Literal["udp", "tcp", "tls"]

_PLAIN_PORT = 3478  # RFC 5389 9
_TLS_PORT = 5349
_MAX_USERNAME_SIZE = 508  # RFC 8489 14.3
_MAX_NAME_LENGTH = 253  # RFC 1035 2.3.4, as text

_URL = re.compile(
    r"(?P<scheme>stuns?|turns?):(?P<host>\[[^\]]*\]|[^:?]*)(?::(?P<port>[0-9]{0,5}))?"
    r"(?:\?transport=(?P<transport>udp|tcp))?",
    re.IGNORECASE | re.ASCII,
)
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_FORM = "expected stun:HOST[:PORT], or turn: or turns:HOST[:PORT][?transport=udp|tcp]"
_NO_DTLS = "DTLS to a server is not supported; use transport=tcp"


@attrs.frozen(kw_only=True)
class ServerUrl:
    """One parsed URL. ``text`` is as the application wrote it, and names the server in errors."""

    text: str
    relay: bool
    host: str  # a lower-case ASCII name, or an IP address in canonical form
    port: int
    transport: ServerTransport
    unsupported: str | None = None  # why we can't use it, although it is well formed

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a STUN or TURN URL, or raise a `ValueError` that names it."""
        match = _URL.fullmatch(text.strip().removeprefix("\ufeff"))
        if match is None:
            raise _bad_url(text, _FORM)
        scheme, transport = match["scheme"].lower(), (match["transport"] or "").lower()
        secure = scheme.endswith("s")
        port = int(match["port"] or (_TLS_PORT if secure else _PLAIN_PORT))
        if not 0 < port < 65536:
            raise _bad_url(text, "the port must be from 1 to 65535")
        host = _parse_host(match["host"])
        if host is None:
            raise _bad_url(text, f"{match['host']!r} is not a host name or address; {_FORM}")
        return cls(
            text=text,
            relay=scheme.startswith("turn"),
            host=host,
            port=port,
            transport="tls" if secure else "tcp" if transport == "tcp" else "udp",
            unsupported=_NO_DTLS if secure and transport == "udp" else None,
        )


def _bad_url(text: str, why: str) -> ValueError:
    # Some programs take user:password@host. We don't, and must not repeat the password.
    shown = re.sub(r"(?s)(?<=:).*@", "***@", text, count=1) if "@" in text else text
    if shown != text:
        why = "give the username and credential as arguments, not in the URL"
    return ValueError(f"bad ICE server URL {shown!r}: {why}")


def _parse_host(host: str) -> str | None:
    try:
        if host.startswith("[") and host.endswith("]") and "%" not in host:
            return str(ipaddress.IPv6Address(host[1:-1]))
        if host.replace(".", "").isdigit():
            return str(ipaddress.IPv4Address(host))
        name = host.encode("idna").decode("ascii").lower()
    except ValueError:
        return None
    labels = name.removesuffix(".").split(".")
    fits = len(name) <= _MAX_NAME_LENGTH and all(map(_LABEL.fullmatch, labels))
    return name if fits else None


def _check_login(url: ServerUrl, username: str | None, credential: str | None) -> None:
    if url.relay and not (username and credential):
        raise _bad_url(url.text, "a TURN server needs a username and a credential")


def _without_bad_urls(
    texts: Sequence[str], username: str | None, credential: str | None
) -> list[str]:
    good, errors = [], []
    for text in texts:
        try:
            _check_login(ServerUrl.parse(text), username, credential)
            good.append(text)
        except ValueError as error:
            errors.append(error)
    if not good:
        raise errors[0]
    for each in errors:
        logger.warning("leaving out a %s", each)
    return good


def _freeze(urls: str | Sequence[str]) -> str | Sequence[str]:
    if isinstance(urls, str):
        return urls
    if not isinstance(urls, Sequence) or not all(isinstance(url, str) for url in urls):
        raise TypeError("urls must be a str or a sequence of str")
    return tuple(urls)


@attrs.frozen
class IceServer:
    """A STUN or TURN server, under one or more URLs.

    A malformed URL is a `ValueError` that names it. One that is well formed but of no use to us is
    passed over, and `IceStats.server_errors` says why.

    Attributes:
        urls: Such as ``"stun:host"``, ``"turn:host:3478?transport=tcp"`` or ``"turns:host"``.
        username: Needed for TURN, as is ``credential``.
        credential: The password.
        ssl_context: Verifies a ``turns:`` server. The default trusts the system's authorities.
    """

    urls: str | Sequence[str] = attrs.field(converter=_freeze)
    username: str | None = attrs.field(default=None, kw_only=True)
    credential: str | None = attrs.field(default=None, kw_only=True, repr=False)
    ssl_context: ssl.SSLContext | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name, value in ("username", self.username), ("credential", self.credential):
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
            if value is not None and not value.isprintable():
                raise ValueError(f"{name} holds a line end or another unprintable character")
        if len((self.username or "").encode()) > _MAX_USERNAME_SIZE:
            raise ValueError(f"username can't be over {_MAX_USERNAME_SIZE} bytes")
        self._check_ssl_context()
        urls = server_urls(self)
        if not urls:
            raise ValueError("an IceServer needs at least one URL")
        for url in urls:
            _check_login(url, self.username, self.credential)

    @classmethod
    def from_dict(cls, value: Mapping[str, Any], /) -> "IceServer":
        """Read one server from a browser's or a provider's JSON.

        The URLs are under ``urls``, ``uris`` or ``url``, and the password under ``credential`` or
        ``password``, in any case. Other keys are ignored. A bad URL is left out with a warning,
        and is a `ValueError` only if no other remains.
        """
        if not isinstance(value, Mapping):
            raise TypeError(f"an ICE server must be a mapping, not {type(value).__name__}")
        fields = {str(key).lower(): item for key, item in value.items() if item is not None}
        urls = fields.get("urls") or fields.get("uris") or fields.get("url")
        if not urls:
            raise ValueError("an ICE server needs 'urls'; of a list of servers, pass each entry")
        username = fields.get("username")
        if type(username) is int:  # An expiry time can be the whole name.
            username = str(username)
        credential = fields.get("credential", fields.get("password"))
        if fields.get("credentialtype", "password") != "password":
            raise ValueError("credentialType must be 'password'; OAuth is not supported")
        if not isinstance(urls := _freeze(urls), str):
            urls = _without_bad_urls(urls, username, credential)
        return cls(urls, username=username, credential=credential)

    def _check_ssl_context(self) -> None:
        if not isinstance(self.ssl_context, ssl.SSLContext | None):
            raise TypeError("ssl_context must be an ssl.SSLContext")
        if self.ssl_context is not None and self.ssl_context.protocol == ssl.PROTOCOL_TLS_SERVER:
            raise ValueError("ssl_context is for servers; use ssl.create_default_context()")


def server_urls(server: IceServer) -> tuple[ServerUrl, ...]:
    texts = [server.urls] if isinstance(server.urls, str) else server.urls
    return tuple(map(ServerUrl.parse, texts))
