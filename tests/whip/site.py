"""An endpoint on the virtual network, and what a client sends to it."""

from contextlib import asynccontextmanager
from functools import partial

import httpx
import trio

import trio_rtc
from tests.proto.sdp.samples import sample
from trio_rtc.whip import open_endpoint

from ..lab.peers import add_host

OFFER = sample("bundle-only").replace("sendrecv", "sendonly")
SDP = {"Content-Type": "application/sdp"}
FRAGMENT = {"Content-Type": "application/trickle-ice-sdpfrag"}
TRICKLE = """a=group:BUNDLE 0 1
m=audio 9 UDP/TLS/RTP/SAVPF 111
a=mid:0
a=ice-ufrag:k7Qz
a=ice-pwd:m3Xc9Lw2Rb8Tn5Vy1Hd6Jf4S
a=candidate:1 1 udp 2122260223 192.0.2.1 61764 typ host generation 0 network-id 1
a=candidate:2 1 quic 2122194687 192.0.2.1 61765 typ host
a=candidate:junk
a=end-of-candidates
"""


class Site:
    """An endpoint, an HTTP client of it, and the requests that its handler has had."""

    def __init__(self):
        self.requests = []

    async def stay(self, request):
        self.requests.append(request)
        await request.accept()
        await trio.sleep_forever()

    @property
    def connection(self):
        return self.requests[-1].connection

    async def post(self, offer=OFFER, path="/whip", **headers):
        return await self.client.post(path, content=offer, headers=SDP | headers)

    async def patch(self, created, body, if_match):
        headers = FRAGMENT | ({"If-Match": if_match} if if_match else {})
        return await self.client.patch(created.headers["location"], content=body, headers=headers)


@asynccontextmanager
async def open_site(net, handler=None, *, wrap=lambda app: app, connection=None, **options):
    site = Site()
    site.host = add_host(net)
    opener = partial(trio_rtc.open_peer_connection, network=site.host, **connection or {})
    async with open_endpoint(handler or site.stay, open_connection=opener, **options) as endpoint:
        transport = httpx.ASGITransport(wrap(endpoint))
        async with httpx.AsyncClient(transport=transport, base_url="https://site.test") as client:
            site.endpoint, site.client = endpoint, client
            yield site
