"""Turn a hang into a failure that shows where each Trio task was waiting."""

import contextlib
import signal

import pytest
import trio

REPEAT_SECONDS = 5  # the clean-up after the first alarm may hang too
MAX_ALARMS = 8
MAX_TASKS_SHOWN = 60


@contextlib.contextmanager
def watchdog(seconds):
    if not hasattr(signal, "setitimer"):  # Windows
        yield
        return
    reports = []

    def alarm(signum, frame):
        tasks = "\n".join(_task_tree()[:MAX_TASKS_SHOWN])
        reports.append(f"still running after {seconds} s of wall-clock time\n{tasks}")
        if len(reports) > MAX_ALARMS:
            pytest.exit(f"a test can't be cancelled: {reports[0]}", pytest.ExitCode.TESTS_FAILED)
        if not trio.lowlevel.in_trio_run() or not trio.lowlevel.currently_ki_protected():
            pytest.fail(reports[0])
        # Raising inside Trio's own code would wreck later runs. This cancels every task instead.
        trio.lowlevel.current_trio_token().run_sync_soon(pytest.fail, reports[0])

    handler = signal.signal(signal.SIGALRM, alarm)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, REPEAT_SECONDS)
    try:
        yield
    except trio.TrioInternalError:
        if not reports:
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
    if reports:
        pytest.fail(reports[0], pytrace=False)


def _task_tree():
    if not trio.lowlevel.in_trio_run():
        return []
    return list(_describe(trio.lowlevel.current_root_task(), ""))


def _describe(task, indent):
    calls = (f"{frame.f_code.co_name}:{line}" for frame, line in task.iter_await_frames())
    yield f"{indent}{task.name}: {' > '.join(calls)}"
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _describe(child, indent + "  ")
