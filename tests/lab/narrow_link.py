"""A host whose link from this one is narrow, by the kernel's token bucket filter."""

import contextlib

from .host import Host
from .namespace import configure, ip

NEAR_ADDRESS = "10.78.0.1"


@contextlib.contextmanager
def narrow_host(bitrate):
    """It reaches us at `NEAR_ADDRESS`. What we send it queues for up to 0.2 s, and is then lost."""
    with contextlib.closing(Host("10.78.0.2")) as host:
        ip(f"link add narrow0 type veth peer name eth0 netns {host.path}")
        try:
            ip(f"address add {NEAR_ADDRESS}/24 dev narrow0", "link set narrow0 gso_max_segs 1 up")
            host.ip(
                f"address add {host.address}/24 dev eth0",
                "link set eth0 up",
                f"route add default via {NEAR_ADDRESS}",
            )
            bucket = f"tbf rate {bitrate}bit burst 3000 latency 200ms"
            configure("tc", *f"qdisc add dev narrow0 root {bucket}".split())
            yield host
        finally:
            ip("link delete narrow0")
