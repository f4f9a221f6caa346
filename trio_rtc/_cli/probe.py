"""Ask STUN and TURN servers for candidates, and show what each gave or why it gave none."""

import argparse
import os
import ssl
import sys

import trio

import trio_rtc

_CREDENTIAL_VARIABLE = "TRIO_RTC_CREDENTIAL"
_SOME_SERVER_FAILED, _BAD_ARGUMENTS = 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "urls", nargs="+", metavar="URL", help="such as stun:HOST, turn:HOST:3478 or turns:HOST"
    )
    parser.add_argument("-u", "--username", help="for TURN")
    parser.add_argument(
        "-c",
        "--credential",
        help=f"for TURN; ${_CREDENTIAL_VARIABLE} keeps it out of the process list",
    )
    parser.add_argument("--ca-file", metavar="PEM", help="trust these certificates for turns:")


async def run(args: argparse.Namespace) -> int:
    await trio.lowlevel.checkpoint()
    credential = args.credential or os.environ.get(_CREDENTIAL_VARIABLE)
    try:
        trust = _load_trust(args.ca_file)
        servers = {
            url: trio_rtc.IceServer(
                url, username=args.username, credential=credential, ssl_context=trust
            )
            for url in args.urls
        }
    except ValueError as error:
        print(f"trio-rtc probe: {error}", file=sys.stderr)
        return _BAD_ARGUMENTS
    reports: dict[str, tuple[bool, list[str]]] = {}

    async def probe(url: str) -> None:
        reports[url] = await _probe(url, servers[url])

    # An agent for each URL, since a candidate doesn't say which server gave it.
    async with trio.open_nursery() as nursery:
        for url in servers:
            nursery.start_soon(probe, url)
    for url in servers:
        print(url, *reports[url][1], sep="\n  ")
    return 0 if all(worked for worked, _ in reports.values()) else _SOME_SERVER_FAILED


def _load_trust(path: str | None) -> ssl.SSLContext | None:
    try:
        return None if path is None else ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ValueError(f"can't load certificates from {path!r}: {error.strerror}") from None


async def _probe(url: str, server: trio_rtc.IceServer) -> tuple[bool, list[str]]:
    """Whether the server worked, and the lines of its report."""
    started = trio.current_time()
    lines = []
    async with trio_rtc.open_ice_agent(role="controlling", ice_servers=[server]) as agent:
        try:
            agent.start_gathering()
        except (OSError, trio_rtc.RtcError) as error:
            return False, [f"failed  {error}"]
        async for candidate in agent.local_candidates():
            if candidate.candidate:
                lines.append(_describe(candidate, trio.current_time() - started))
        trouble = agent.get_stats().server_errors.get(url)
    if trouble is not None:
        lines.append(f"failed  {trouble}")
    elif all(line.startswith("host") for line in lines):
        lines.append("ok      the server sees a host address, so there is no NAT on the way")
    return trouble is None, lines


def _describe(candidate: trio_rtc.IceCandidate, elapsed: float) -> str:
    _, _, protocol, _, ip, port, _, kind, *_ = candidate.candidate.split()  # RFC 8839 5.1
    address = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
    return f"{kind:<7} {address} {protocol.lower()} after {elapsed * 1000:.0f} ms"
