"""WHIP's header fields: bearer tokens (RFC 6750) and ICE servers in ``Link`` (RFC 9725 4.6)."""

import hmac
import re
from collections.abc import Iterable, Iterator

from .. import IceServer
from .._log import get_logger

logger = get_logger("trio_rtc.whip")

MAX_LINK_SERVERS = 8

_TOKEN = re.compile(r"[!-~]+")
_PRINTABLE = re.compile(r"[ -~]*")
# A target, a parameter with its optional value, or the comma between links (RFC 8288 3).
_LINK_PART = re.compile(r'\s*(?:<([^<>]*)>|;\s*([\w*-]*)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^;,]*))?|,)')


def check_token(token: str | None) -> None:
    if token is not None and not _TOKEN.fullmatch(token):
        raise ValueError("a bearer token is one or more visible ASCII characters")


def read_token(authorization: str) -> str | None:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def same_token(given: str | None, expected: str) -> bool:
    return hmac.compare_digest((given or "").encode(), expected.encode())


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def write_links(servers: Iterable[IceServer]) -> list[str]:
    links = []
    for server in servers:
        for url in [server.urls] if isinstance(server.urls, str) else server.urls:
            link = f'<{url.strip()}>; rel="ice-server"'
            if server.username is not None and server.credential is not None:
                link += f"; username={_quoted(server.username)}"
                # credential-type is from the drafts, and is kept for clients written to them.
                link += f'; credential={_quoted(server.credential)}; credential-type="password"'
            if not _PRINTABLE.fullmatch(link):
                raise ValueError(f"{url!r} and its credentials must be ASCII to go in a header")
            links.append(link)
    return links


def read_links(values: Iterable[str]) -> tuple[IceServer, ...]:
    """The ICE servers among these ``Link`` fields. Unusable ones are skipped."""
    servers = []
    for url, parameters in (link for value in values for link in _links(value)):
        if "ice-server" not in parameters.get("rel", "").lower().split():
            continue
        if parameters.get("credential-type", "password") != "password":
            continue
        username, credential = parameters.get("username"), parameters.get("credential")
        try:
            servers.append(IceServer(url, username=username, credential=credential))
        except ValueError as error:
            logger.info("skipping an ICE server in a Link header: %r", str(error))
    return tuple(servers[:MAX_LINK_SERVERS])


def _links(value: str) -> Iterator[tuple[str, dict[str, str]]]:
    links: list[tuple[str, dict[str, str]]] = []
    position = 0
    while match := _LINK_PART.match(value, position):
        position = match.end()
        if match[1] is not None:
            links.append((match[1], {}))
        elif match[2] and links:
            links[-1][1].setdefault(match[2].lower(), _unquoted((match[3] or "").strip()))
    return iter(links)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text
