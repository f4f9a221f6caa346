"""Drop packets with nftables, in the calling thread's network namespace."""

import contextlib
import itertools

from .namespace import configure, ip

_table_numbers = itertools.count()
_DEFAULT_GSO_MAX_SEGS = 65535


@contextlib.contextmanager
def dropping(match, *, hook="input"):
    """Drop what the nftables expression `match` matches. Yields a function that counts drops."""
    table = f"inet drop{next(_table_numbers)}"
    chain = f"chain rules {{ type filter hook {hook} priority 0; {match} counter drop; }}"
    configure("nft", "-f", "-", script=f"table {table} {{\n{chain}\n}}\n")

    def dropped():
        words = configure("nft", f"list table {table}").split()
        return int(words[words.index("packets") + 1])

    try:
        yield dropped
    finally:
        configure("nft", f"delete table {table}")


@contextlib.contextmanager
def packet_loss(fraction, *, match="meta l4proto udp"):
    """Lose this share of the datagrams between programs on this host, in each direction."""
    ip("link set lo gso_max_segs 1")  # or nftables would drop whole GSO trains
    try:
        with dropping(f"{match} numgen random mod 10000 < {round(fraction * 10000)}") as dropped:
            yield dropped
    finally:
        ip(f"link set lo gso_max_segs {_DEFAULT_GSO_MAX_SEGS}")
