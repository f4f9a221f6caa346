"""A client's HTTP requests (RFC 9725 4.1, 4.5, 4.7). The one module that needs httpx."""

import json

import attrs
import httpx

from .. import ConnectionFailedError
from ._errors import HttpError

MAX_REDIRECTS = 5
MAX_RESPONSE_SIZE = 1_048_576
_DETAIL_LENGTH = 300


@attrs.frozen
class Reply:
    status: int
    headers: httpx.Headers
    text: str
    url: httpx.URL

    def location(self) -> httpx.URL | None:
        """The URL in the Location header, if there is one.

        A step from HTTPS to HTTP is refused, because the token would then be sent in the clear.
        """
        if "location" not in self.headers:
            return None
        try:
            url = self.url.join(self.headers["location"])
        except (httpx.InvalidURL, ValueError) as error:
            raise HttpError(self.status, f"the Location header is no URL: {error}") from None
        if url.scheme not in ("https", self.url.scheme):
            raise HttpError(self.status, f"the Location is {url.scheme}, not {self.url.scheme}")
        return url

    def session_url(self) -> httpx.URL | None:
        """The Location of a new session, or None if there is none that we may use."""
        try:
            url = self.url.join(self.headers.get("location", ""))
        except (httpx.InvalidURL, ValueError):
            return None
        if (url.scheme, self.url.scheme) == ("http", "https") and url.host == self.url.host:
            # A server behind a proxy that ends TLS does not know its own scheme and port.
            url = url.copy_with(scheme="https", port=self.url.port)
        usable = self.headers.get("location") and url.scheme in ("https", self.url.scheme)
        return url if usable else None

    def error(self) -> HttpError:
        try:
            problem = json.loads(self.text)
        except (ValueError, RecursionError):
            problem = None
        detail = (
            problem.get("detail") or problem.get("title") if isinstance(problem, dict) else None
        )
        text = str(detail or self.text.strip() or httpx.codes.get_reason_phrase(self.status))
        wait = self.headers.get("retry-after", "")
        seconds = int(wait) if wait.isascii() and wait.isdigit() and len(wait) < 10 else None
        return HttpError(self.status, text[:_DETAIL_LENGTH], retry_after=seconds)


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ValueError(f"the endpoint's URL is malformed: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the endpoint's URL must start with http:// or https:// and a host")
    return url


def new_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(timeout=15)


class Http:
    def __init__(self, client: httpx.AsyncClient, token: str | None) -> None:
        self._client = client
        self._headers = {} if token is None else {"Authorization": f"Bearer {token}"}

    async def request(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: str = ""
    ) -> Reply:
        """Make a request, and follow redirects.

        A redirect keeps the method and the token, because servers use redirects to balance load.
        """
        for _ in range(MAX_REDIRECTS + 1):
            try:
                reply = await self._once(method, url, self._headers | headers, body)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                # The error names only the host, because the URL's path may be a secret.
                cause = str(error) or type(error).__name__
                raise ConnectionFailedError(f"{method} to {url.host} failed: {cause}") from error
            if reply.status not in (301, 302, 307, 308) or (target := reply.location()) is None:
                return reply
            url = target
        raise HttpError(reply.status, f"over {MAX_REDIRECTS} redirects")

    async def _once(self, method: str, url: httpx.URL, headers: dict[str, str], body: str) -> Reply:
        content = bytearray()
        async with self._client.stream(
            method, url, headers=headers, content=body.encode(), follow_redirects=False
        ) as response:
            async for chunk in response.aiter_bytes():
                content += chunk[: MAX_RESPONSE_SIZE + 1]
                if len(content) > MAX_RESPONSE_SIZE:
                    cause = f"the response is over {MAX_RESPONSE_SIZE} bytes"
                    raise HttpError(response.status_code, cause)
        return Reply(response.status_code, response.headers, content.decode(errors="replace"), url)
