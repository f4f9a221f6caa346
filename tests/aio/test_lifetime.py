"""Trio starts and stops with its users, on any loop and in any thread, and leaves nothing."""

import asyncio
import contextvars
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

import aiortc
import pytest
import sniffio
import trio
import uvloop

import trio_rtc
from trio_rtc import aio
from trio_rtc.aio import _hosting

from .loops import in_real_time, run
from .pairs import LOCAL, echo_once, join, open_channels, open_local


@pytest.fixture(params=["stock", "uvloop", "documented guest mode"])
def new_loop(request, monkeypatch):
    if request.param == "documented guest mode":
        monkeypatch.setattr(_hosting._Polled, "can_run", lambda state: False)
    yield uvloop.new_event_loop if request.param == "uvloop" else asyncio.new_event_loop
    assert not trio.lowlevel.in_trio_run()


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_one_loop_after_another_and_nothing_left_after_each_use(new_loop):
    def traces():
        return descriptors(), asyncio.all_tasks(), sys.get_asyncgen_hooks(), signal.getsignal(2)

    async def main():
        gc.collect()
        before = traces()
        for _ in range(2):
            assert await echo_once() == "ping"
            assert not trio.lowlevel.in_trio_run()
            assert traces() == before

    for _ in range(2):
        run(main(), new_loop)
        assert trio.run(trio.sleep, 0) is None


def test_several_threads_have_loops_of_their_own(new_loop):
    barrier = threading.Barrier(3, timeout=60)

    async def main():
        async with open_channels() as (near, far):
            await asyncio.to_thread(barrier.wait)
            await near.send(threading.current_thread().name)
            return await far.receive() == threading.current_thread().name

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: run(main(), new_loop), range(3))) == [True] * 3


def test_timers_run_while_the_application_only_sleeps(new_loop):
    async def main():
        async with open_channels() as (near, far):
            for number in range(50):  # They are bundled, and a timer ends the bundle.
                near.send_nowait(str(number))
            async with asyncio.timeout(30):
                while near.buffered_amount:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            return [int(await far.receive()) for _ in range(50)]

    assert run(main(), new_loop) == list(range(50))


@in_real_time
async def test_on_linux_no_thread_is_used_and_libraries_still_see_asyncio(monkeypatch):
    monkeypatch.setattr(_hosting, "_Threaded", None)
    async with open_channels():
        assert sniffio.current_async_library() == "asyncio"


@pytest.mark.parametrize("way", ["await", "stack"])
def test_opening_in_one_task_and_closing_in_another_delivers_what_was_queued(new_loop, way):
    async def main():
        stack = AsyncExitStack()
        opening = open_local() if way == "await" else stack.enter_async_context(open_local())
        a = await asyncio.ensure_future(opening)
        async with open_local() as b:
            near, far = await join(a, b)
            for _ in range(100):
                await near.send(bytes(5000))
            await asyncio.create_task(a.aclose() if way == "await" else stack.aclose())
            assert len([message async for message in far]) == 100
        assert not trio.lowlevel.in_trio_run()

    run(main(), new_loop)


@in_real_time
async def test_close_is_enough_and_a_closed_connection_stays_readable():
    pc = await open_local()
    pc.close()
    assert await pc.wait_ended() == "closed"
    await pc.aclose()
    assert not trio.lowlevel.in_trio_run()
    assert (await asyncio.to_thread(pc.get_stats)).ice.state == "closed"
    with pytest.raises(aio.ClosedError):
        await pc.accept_track()
    reference = weakref.ref(pc)
    del pc
    gc.collect()
    assert reference() is None


@in_real_time
async def test_what_cannot_be_closed_cannot_be_awaited_and_a_failed_opening_raises_bare():
    with pytest.raises(TypeError, match="async with"):
        await aio.open_udp_mux(0, host="127.0.0.1")
    async with aio.open_udp_mux(0, host="127.0.0.1") as mux:
        with pytest.raises(OSError, match="in use"):
            async with aio.open_udp_mux(mux.addresses[0][1], host="127.0.0.1"):
                pass
        options = aio.IceOptions(mux=mux)
        async with aio.open_peer_connection(ice_options=options) as a, open_local() as b:
            await join(a, b)
    assert not trio.lowlevel.in_trio_run()


def test_the_end_of_a_run_lets_tasks_say_goodbye_and_then_closes_the_rest(new_loop):
    heard, left_open = [], []

    async def talk(near, far):
        try:
            await asyncio.Event().wait()
        finally:
            await near.send("goodbye")
            heard.append(await far.receive())

    async def main():
        left_open.extend([await open_local(), await open_local()])
        left_open.append(asyncio.create_task(talk(*await join(*left_open))))
        await asyncio.sleep(0)

    run(main(), new_loop)
    assert heard == ["goodbye"]
    assert [pc.connection_state for pc in left_open[:2]] == ["closed"] * 2


def test_a_loop_may_stop_and_start_again(new_loop, tmp_path):
    with asyncio.Runner(loop_factory=new_loop) as runner:

        async def opened(opening):
            return await opening

        a, b = runner.run(opened(open_local())), runner.run(opened(open_local()))
        near, far = runner.run(join(a, b))
        near.send_nowait("between runs")
        assert runner.run(far.receive()) == "between runs"
        writer = runner.run(opened(aio.media.open_ogg_writer(tmp_path / "left open.ogg")))
    assert a.connection_state == "closed"
    with pytest.raises(aio.ClosedError):
        run(writer.send(aio.EncodedFrame(data=b"x", timestamp=0)))


def test_what_a_dropped_loop_left_open_is_closed_by_the_next(new_loop, caplog):
    loop = new_loop()
    pc = loop.run_until_complete(open_local())
    loop.close()
    assert run(echo_once(), new_loop) == "ping"
    assert pc.connection_state == "closed"
    assert "left open" in caplog.text


PROGRAM = """
import asyncio, sys
from tests.aio.pairs import aio, open_local

async def main():
    pc = await open_local()
    pc.create_data_channel("test")
    pc.set_local_description()
    print(repr((await pc.wait_gathering_complete()).sdp), flush=True)
    pc.set_remote_description(aio.SessionDescription("answer", eval(input())))
    await pc.wait_connected()
    print("connected", flush=True)
    await pc.wait_ended()

try:
    {start}(main())
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(
    "start",
    ["asyncio.run", "__import__('uvloop').run", "asyncio.new_event_loop().run_until_complete"],
)
@in_real_time
async def test_ctrl_c_ends_the_program_and_the_peer_is_told(start):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", PROGRAM.format(start=start)]
    child = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2], **pipes)
    async with asyncio.timeout(60), open_local() as pc:
        pc.set_remote_description(
            aio.SessionDescription("offer", eval(await child.stdout.readline()))
        )
        pc.set_local_description()
        child.stdin.write(f"{(await pc.wait_gathering_complete()).sdp!r}\n".encode())
        assert await child.stdout.readline() == b"connected\n"
        await pc.wait_connected()
        child.send_signal(signal.SIGINT)
        assert await pc.wait_ended() == "peer-closed"
        output, errors = await child.communicate()
    assert (output, child.returncode) == (b"interrupted\n", 0)
    assert b"Traceback" not in errors


def test_ctrl_c_in_the_middle_of_trios_pass_is_raised_after_it():
    lines = []

    def key_log(line):
        if not lines:
            signal.raise_signal(signal.SIGINT)
        lines.append(line)

    async def main():
        async with open_local(key_log=key_log) as a, open_local() as b:
            near, far = await join(a, b)
            await near.send("unharmed")
            return await far.receive()

    loop = asyncio.new_event_loop()
    task = loop.create_task(main())
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(task)
    assert loop.run_until_complete(task) == "unharmed"
    loop.close()


@in_real_time
async def test_a_connection_keeps_its_openers_context_and_a_call_has_its_callers(caplog):
    name, seen = contextvars.ContextVar("name", default=None), {}

    def note(record):
        seen.setdefault(name.get(), record)
        return True

    async def open_as(value):
        name.set(value)
        return await open_local(key_log=lambda _: keys.add(name.get()))

    keys = set()
    caplog.set_level(logging.DEBUG, "trio_rtc")
    caplog.handler.addFilter(note)
    a, b = await asyncio.gather(open_as("alice"), open_as("bob"))
    name.set("caller")
    await join(a, b)
    await asyncio.gather(a.aclose(), b.aclose())
    assert keys == {"alice", "bob"}
    assert "caller" in seen and None not in seen
    ours = [each for each in caplog.records if each.name.startswith("trio_rtc")]
    assert {each.connection for each in ours} == {a.name, b.name}
    assert a.get_trace().to_dict()["name"] == a.name


@in_real_time
async def test_a_bug_in_the_background_closes_the_connection_and_leaves_its_block(caplog):
    with pytest.raises(ExceptionGroup) as caught:
        async with open_local() as b, open_local(key_log=lambda _: 1 / 0) as a:
            await join(a, b)
    assert caught.group_contains(ZeroDivisionError, depth=None)
    assert "in the background" in caplog.text


@in_real_time
async def test_times_are_the_loops():
    async with open_local() as a, open_local() as b:
        sender = a.add_track("audio")
        await aio.testing.connect(a, b)
        before = asyncio.get_running_loop().time()
        sender.send_frame(aio.EncodedFrame(data=b"\xf8\xff\xfe", timestamp=0))
        packet = await (await b.accept_track()).packets.receive()
        assert before <= packet.received_at <= asyncio.get_running_loop().time()


@in_real_time
async def test_another_thread_is_refused_and_can_hand_over_through_the_loop():
    loop = asyncio.get_running_loop()

    async def leave(opening):
        await opening.__aexit__(None, None, None)

    def thread(opening, pc, channel):
        for call in (
            lambda: channel.send_nowait("refused"),
            pc.close,
            lambda: asyncio.run(channel.send("refused")),
            lambda: asyncio.run(pc.aclose()),
            lambda: asyncio.run(leave(opening)),
        ):
            with pytest.raises(RuntimeError, match="call_soon_threadsafe"):
                call()
        asyncio.run_coroutine_threadsafe(channel.send("one"), loop).result(30)
        loop.call_soon_threadsafe(channel.send_nowait, "two")

    async with (opening := open_local()) as a, open_local() as b:
        near, far = await join(a, b)
        await asyncio.to_thread(thread, opening, a, near)
        assert [await far.receive(), await far.receive()] == ["one", "two"]


@in_real_time
async def test_the_trio_api_names_the_remedy_under_asyncio(tmp_path):
    async def enter(manager):
        async with manager:
            pass

    async with open_local() as a, open_local() as b:
        audio, video = a.add_track("audio"), a.add_track("video")
        for call in (
            lambda: enter(trio_rtc.open_peer_connection(ice_options=LOCAL)),
            lambda: enter(trio_rtc.open_udp_mux(0, host="127.0.0.1")),
            lambda: enter(trio_rtc.media.open_audio_encoder(audio)),
            lambda: enter(trio_rtc.media.open_ivf_writer(tmp_path / "never.ivf")),
            lambda: enter(trio_rtc.whip.open_endpoint(None)),
            lambda: enter(trio_rtc.whip.open_session(a, "http://127.0.0.1:1")),
            lambda: trio_rtc.media.play_file(tmp_path / "none.webm", video=video),
            lambda: trio_rtc.media.play_frames(None, video),
            lambda: trio_rtc.testing.connect(a, b),
        ):
            with pytest.raises(RuntimeError, match=r"trio_rtc\.aio"):
                await call()
        assert a.signaling_state == "stable"
    assert list(tmp_path.iterdir()) == []


async def test_the_asyncio_api_names_the_remedy_under_trio():
    with pytest.raises(RuntimeError, match="use trio_rtc itself"):
        await open_local()


def test_async_generators_that_hold_blocks_at_the_end_of_a_run_end_quietly(new_loop):
    generators, opened = [], []

    async def hold():
        async with open_local() as pc, pc.create_data_channel("test"):
            yield pc

    async def main():
        generators.extend(hold() for _ in range(10))  # They are finalized in no order.
        opened.extend([await anext(each) for each in generators])

    run(main(), new_loop)
    assert {pc.connection_state for pc in opened} == {"closed"}


FORKING = """
import asyncio, os, sys
from tests.aio.pairs import echo_once, open_channels

def fork(own):
    if (child := os.fork()) == 0:
        asyncio._set_running_loop(None)
        if own:
            print(asyncio.run(echo_once()), flush=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

loop = asyncio.new_event_loop()
blocks = [open_channels() for _ in range(6)]
pairs = [loop.run_until_complete(each.__aenter__()) for each in blocks]
for own in (False, True):
    fork(own)
for near, far in pairs:
    near.send_nowait("alive")
    print(loop.run_until_complete(far.receive()))
"""


@pytest.mark.slow
def test_a_forked_child_leaves_its_parents_connections_alone_and_can_open_its_own():
    command, root = [sys.executable, "-c", FORKING], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["ping"] + ["alive"] * 6, done.stderr


@in_real_time
async def test_aiortc_runs_in_the_same_loop_and_its_close_is_noticed(namespace):
    other = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
    far = other.createDataChannel("test")
    far.on("message", far.send)
    await other.setLocalDescription()
    async with asyncio.timeout(60), aio.open_peer_connection() as pc:
        pc.set_remote_description(aio.SessionDescription("offer", other.localDescription.sdp))
        pc.set_local_description()
        answer = await pc.wait_gathering_complete()
        await other.setRemoteDescription(aiortc.RTCSessionDescription(answer.sdp, "answer"))
        near = await pc.accept_data_channel()
        await near.send("ping")
        assert await near.receive() == "ping"
        await other.close()
        assert await pc.wait_ended() == "peer-closed"
