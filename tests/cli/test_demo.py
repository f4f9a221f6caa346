"""``trio-rtc demo``, as a user runs it."""

import hashlib
import json
import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow  # each starts a Python

COMMAND = [sys.executable, "-u", "-m", "trio_rtc", "demo"]


def demo(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=100)


def test_it_moves_a_file_changes_peer_and_prints_the_closed_connections_stats(tmp_path):
    content = os.urandom(3_000_001)
    (tmp_path / "file").write_bytes(content)
    result = demo(str(tmp_path / "file"))
    assert (result.returncode, result.stderr) == (0, "")
    story, brace, rest = result.stdout.partition("{")
    assert "100%" in story and hashlib.sha256(content).hexdigest() in story
    assert "'peer-closed'" in story and "Carol received 'Hello, Carol'" in story
    stats = json.loads(brace + rest)
    assert stats["ice"]["state"] == "closed"
    assert stats["ice"]["selected_pair"]["remote"]["address"] == "127.0.0.1"
    assert stats["data_channels"][0]["bytes_received"] == len(content)
    assert stats["inbound_rtp"][0]["packets"] == 10


def test_it_moves_nothing_at_all():
    result = demo("--megabytes", "0")
    assert result.returncode == 0 and hashlib.sha256().hexdigest() in result.stdout


def test_a_missing_file_is_one_line(tmp_path):
    result = demo(str(tmp_path / "missing"))
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "missing: No such file" in result.stderr


def test_ctrl_c_ends_it_without_a_traceback():
    with subprocess.Popen(
        [*COMMAND, "--megabytes", "5000"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "connected" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.strip()) == (130, "")
