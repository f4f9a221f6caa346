"""A background program that never outlives the process that started it."""

import os
import signal
import subprocess

from .namespace import check_isolated

# Ends the program's own process group when our end of its stdin closes, even if we are killed.
_TETHER = 'exec {fd}<&0; (read -u $fd; kill -KILL 0) & exec "$@" </dev/null {fd}<&-'


class Program:
    """Runs `command` in a process group of its own, with its output in the file `log`."""

    def __init__(self, command, log, **options):
        check_isolated()
        self._log = log
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                ["bash", "-c", _TETHER, "bash", *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        # WNOWAIT: while it is unreaped, its id cannot go to another process.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._process.returncode is None and not os.waitid(
            os.P_PID, self._process.pid, flags
        )

    def output(self):
        return self._log.read_text(errors="replace")

    def close(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
