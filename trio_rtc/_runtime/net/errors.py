"""What the errors of sockets mean, on any system."""

import errno

# Windows refuses the ports that it has reserved, and Unix those below 1024, with EACCES. Python
# turns Winsock's WSAEACCES into that.
_TAKEN = {errno.EADDRINUSE, errno.EACCES}

# Python leaves the other numbers of Winsock (winerror.h) as they are. The C library has no words
# for them, and those of Windows are long and in the machine's language. These are Linux's, which
# are the ones that the manual quotes.
_WINSOCK_ERRORS = range(10_000, 12_000)
_WINSOCK_WORDS = {
    10013: "Permission denied",
    10040: "Message too long",
    10047: "Address family not supported by protocol",
    10048: "Address already in use",
    10049: "Cannot assign requested address",
    10050: "Network is down",
    10051: "Network is unreachable",
    10052: "Network dropped connection on reset",
    10053: "Software caused connection abort",
    10054: "Connection reset by peer",
    10055: "No buffer space available",
    10057: "Transport endpoint is not connected",
    10060: "Connection timed out",
    10061: "Connection refused",
    10064: "Host is down",
    10065: "No route to host",
    11001: "Name or service not known",
    11002: "Temporary failure in name resolution",
}
# What the C library and Python say when they have no words.
_NO_WORDS = "Unknown error", "Windows Error 0x", "getaddrinfo failed"

# By these, Windows tells a UDP socket's reader that an earlier datagram met a closed port or ran
# out of hops. Other systems tell only a connected socket.
ICMP_REPORTS = {errno.ECONNRESET, errno.ENETRESET}


def is_port_taken(error: OSError) -> bool:
    """Whether a bind failed because the port is in use or reserved, so that another may do."""
    return error.errno in _TAKEN


def describe(error: OSError) -> str:
    """The system's words for an error, without its number."""
    words = error.strerror or str(error) or type(error).__name__
    if error.errno is None or error.errno not in _WINSOCK_ERRORS:
        return words
    if words.startswith(_NO_WORDS):
        return _WINSOCK_WORDS.get(error.errno, f"Winsock error {error.errno}")
    # An error of our own has one of these numbers too, but no `winerror`, and keeps its words.
    if getattr(error, "winerror", None):
        return _WINSOCK_WORDS.get(error.errno, words)
    return words
