"""Serves the process's totals to Prometheus, beside a few calls that make them move.

Copy `render` and `serving_metrics` into your own server, under Trio or asyncio. The page is served
from a thread, so it still answers when the event loop is blocked, which is when you need it.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import options
import trio

import trio_rtc
from trio_rtc.testing import VirtualNetwork, connect, open_virtual_network


def _family(name: str, kind: str, text: str, label: str, values: Mapping[Any, float]) -> list[str]:
    """One metric in Prometheus's text format. The labels are our own words, and need no escapes."""
    name = f"trio_rtc_{name}_total" if kind == "counter" else f"trio_rtc_{name}"
    lines = [f"# HELP {name} {text}", f"# TYPE {name} {kind}"]
    for key, value in values.items():
        lines.append(f'{name}{{{label}="{key}"}} {value}' if label else f"{name} {value}")
    return lines


def render(stats: trio_rtc.ProcessStats) -> str:
    packets = {"sent": stats.packets_sent, "received": stats.packets_received}
    size = {"sent": stats.bytes_sent, "received": stats.bytes_received}
    families = [
        _family("connections", "gauge", "Open connections.", "state", stats.connections),
        _family("connections_opened", "counter", "All so far.", "", {"": stats.connections_opened}),
        _family("failures", "counter", "Connections that failed.", "code", stats.failures),
        _family("drops", "counter", "Packets that were dropped.", "reason", stats.drops),
        _family("packets", "counter", "Datagrams of media and data.", "direction", packets),
        _family("traffic_bytes", "counter", "Their size.", "direction", size),
        _family("lag_seconds", "counter", "Time with timers overdue.", "", {"": stats.lag_time}),
    ]
    return "".join(f"{line}\n" for family in families for line in family)


class _MetricsPage(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            return self.send_error(404)
        body = render(trio_rtc.get_process_stats()).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving_metrics(host: str, port: int) -> Iterator[int]:
    """Serve ``/metrics`` for the length of the block. Gives the port that it listens on."""
    with ThreadingHTTPServer((host, port), _MetricsPage) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


async def call(net: VirtualNetwork) -> None:
    """Five seconds of sound over a made-up network that repeats some packets."""
    here, there = net.add_host(), net.add_host()
    net.set_link(here, delay=0.02, duplication=0.1)
    async with (
        trio_rtc.open_peer_connection(network=here) as caller,
        trio_rtc.open_peer_connection(network=there) as callee,
    ):
        sender = caller.add_track("audio")
        await connect(caller, callee)
        for number in range(250):
            sender.send_frame(trio_rtc.EncodedFrame(data=b"\xf8\xff\xfe", timestamp=960 * number))
            await trio.sleep(0.02)


async def make_calls() -> None:
    async with open_virtual_network() as net:
        for _ in range(720):  # for an hour
            await call(net)


def main() -> None:
    args = options.parser(__doc__).parse_args()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            port = stack.enter_context(serving_metrics(args.host, args.port))
        except (OSError, OverflowError) as error:
            sys.exit(f"Can't listen on {args.host} port {args.port}: {error}")
        print(f"Open {options.url_of(args.host, port)} and press Ctrl-C to stop", flush=True)
        trio.run(make_calls)


if __name__ == "__main__":
    main()
