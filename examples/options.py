"""What every example has, whichever server it runs under: its options, limits and pages."""

import argparse
from pathlib import Path

from trio_rtc import Limits

# Whoever can open the page can connect, so each connection is held to what the examples need.
LIMITS = Limits(max_memory=64 << 20, max_transceivers=32, max_data_channels=64)
PAGES = Path(__file__).parent / "pages"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options of every example. Add your own, then pass ``parse_args()`` to ``run``."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--host", default="127.0.0.1", help="the address of the web server")
    options.add_argument("--port", type=int, default=8080, help="its port; 0 picks a free one")
    return options


def url_of(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"
