"""A whole connection's life, cut short at each point in turn by a cancellation or by Ctrl-C."""

import itertools
import signal
import sys
from functools import partial

import attrs
import pytest
import trio
import trio.testing

import trio_rtc
from trio_rtc.testing import connect, open_virtual_network

from ..lab import hooks
from ..lab.peers import add_host, task_names

CERTIFICATE = trio_rtc.Certificate.generate()
CODECS = [trio_rtc.Codec("audio/PCMU", 8000)]


@attrs.define
class Run:
    """One life: ``arm(run)`` is called as it begins, and may set ``cut_at``."""

    arm: object
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    connections: list = attrs.Factory(list)
    cut_at: float | None = None
    over: bool = False

    async def life(self, hosts, server):
        """Each cut replays the life up to it, so the cost is the square of its length."""
        open_connection = partial(
            trio_rtc.open_peer_connection, certificate=CERTIFICATE, codecs=CODECS
        )
        async with open_connection(network=hosts[0], ice_servers=[server]) as ours:
            self.connections.append(ours)
            sender = ours.add_track("audio")
            async with open_connection(network=hosts[1]) as first:
                self.connections.append(first)
                async with ours.create_data_channel("test") as channel:
                    await connect(ours, first)
                    await channel.send(bytes(3000))
                    assert await (await first.accept_data_channel()).receive() == bytes(3000)
                    await channel.wait_flushed()
                sender.send_frame(trio_rtc.EncodedFrame(data=bytes(160), timestamp=0))
                await (await first.accept_track()).frames.receive()
                first.close()
            await ours.wait_ended()
            ours.restart_ice()
            async with open_connection(network=hosts[2]) as second:
                self.connections.append(second)
                channel = ours.create_data_channel("test")
                await connect(ours, second)
                await channel.send("goodbye")
                await ours.aclose()  # with a message to deliver and a relay to release

    async def main(self):
        async with open_virtual_network() as net:
            hosts, relay = [add_host(net) for _ in range(3)], hooks.add_relay(net)
            await trio.testing.wait_all_tasks_blocked()
            tasks = task_names()
            try:
                with self.scope:
                    self.arm(self)
                    await self.life(hosts, relay.describe())
                    self.over = True
                    await trio.lowlevel.checkpoint()  # a Ctrl-C that was held back arrives here
            except KeyboardInterrupt:
                assert self.cut_at is not None
            finally:
                self.over = True
            if self.cut_at is not None:
                assert trio.current_time() == self.cut_at
            assert task_names() == tasks
            assert [hooks.count_sockets(host) for host in hosts] == [0, 0, 0]
            with hooks.capture(net) as packets:
                await trio.sleep(60)
            ours = {ip for host in hosts for ip in hooks.addresses(host)}
            assert [packet for packet in packets if packet.source[0] in ours] == []

    def run(self):
        """Returns whether the life was cut short."""
        trio.run(self.main, clock=trio.testing.MockClock(autojump_threshold=0))
        for connection in self.connections:
            assert connection.connection_state == connection.get_stats().ice.state == "closed"
        return self.cut_at is not None


class AtStep(trio.abc.Instrument):
    """Cuts the life short when any task reaches the nth checkpoint."""

    def __init__(self, steps, cut):
        self._steps, self._cut = steps, cut

    def __call__(self, run):
        self._run = run
        trio.lowlevel.add_instrument(self)

    def after_task_step(self, task):
        self._steps -= 1
        if self._steps == 0 and not self._run.over:
            self._run.cut_at = trio.current_time()
            self._cut(self._run)


def cancel(run):
    run.scope.cancel()


def press_ctrl_c(run):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
@pytest.mark.parametrize(("cut", "stride"), [(cancel, 1), (press_ctrl_c, 5)])
def test_cut_at_every_checkpoint(cut, stride):
    for steps in itertools.count(1, stride):
        if not Run(AtStep(steps, cut)).run():
            break
    assert steps > 200


@pytest.mark.slow
def test_ctrl_c_in_the_middle_of_the_librarys_own_code():
    def at_call(calls):
        def arm(run):
            def profile(frame, event, arg):
                nonlocal calls
                if run.over:
                    sys.setprofile(None)
                elif frame.f_code.co_name == "<genexpr>":
                    pass  # Discarding one counts as a call, though no real signal can land there.
                elif event == "call" and frame.f_globals.get("__name__", "").startswith(
                    "trio_rtc."
                ):
                    calls -= 1
                    if calls == 0:
                        sys.setprofile(None)
                        run.cut_at = trio.current_time()
                        press_ctrl_c(run)

            sys.setprofile(profile)

        return arm

    try:
        for calls in itertools.count(1, 397):
            if not Run(at_call(calls)).run():
                break
    finally:
        sys.setprofile(None)
    assert calls > 10_000
