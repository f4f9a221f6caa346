"""EBML (RFC 8794), the nested elements that Matroska and WebM are made of."""

from collections.abc import Iterator

UNKNOWN_SIZE = (1 << 56) - 1
_VOID = 0xEC


def header(kind: int, size: int, width: int = 0) -> bytes:
    """What precedes an element's body. Its size takes ``width`` bytes, or as few as it can."""
    width = width or max(1, ((size + 1).bit_length() + 6) // 7)
    return kind.to_bytes((kind.bit_length() + 7) // 8) + (1 << 7 * width | size).to_bytes(width)


def element(kind: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return header(kind, len(body)) + body


def number(kind: int, value: int) -> bytes:
    return element(kind, value.to_bytes(max(1, (value.bit_length() + 7) // 8)))


def void(size: int) -> bytes:
    """Padding of nine bytes or more."""
    return header(_VOID, size - 9, 8).ljust(size, b"\0")


def _children(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        middle = at + 9 - data[at].bit_length()
        width = 9 - int.from_bytes(data[middle : middle + 1]).bit_length()
        start = middle + width
        end = start + (int.from_bytes(data[middle:start]) & (1 << 7 * width) - 1)
        yield int.from_bytes(data[at:middle]), data[start:end]
        at = end


def find(data: bytes, *path: int) -> bytes:
    """The body of the first element at this path, or nothing."""
    for wanted in path:
        data = next((body for kind, body in _children(data) if kind == wanted), b"")
    return data
