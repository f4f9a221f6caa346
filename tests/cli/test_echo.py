"""``trio-rtc echo`` starts and serves its page on any system. With peers, see tests/interop."""

import re
import subprocess
import sys

import httpx
import pytest


@pytest.mark.slow
def test_it_serves_its_page():
    command = [sys.executable, "-m", "trio_rtc", "echo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())
            page = httpx.get(url, trust_env=False, timeout=60)
        finally:
            process.kill()
    assert page.status_code == 200 and "<script" in page.text
