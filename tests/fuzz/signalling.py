"""A whole `PeerConnection` on the virtual network, given any descriptions in any order."""

import itertools
import json

import trio
import trio.testing

from trio_rtc import (
    IceCandidate,
    InvalidStateError,
    NegotiationError,
    RtcError,
    SessionDescription,
    open_peer_connection,
)
from trio_rtc.testing import open_virtual_network

from .target import DATA, Machine, descriptions, seconds, split_steps
from .text_parsers import text_of

TYPES = ("offer", "answer", "pranswer", "rollback")
DIRECTIONS = ("sendrecv", "sendonly", "recvonly", "inactive")


class Signalling(Machine):
    STEPS = ("remote", "local", "candidate", "add", "change", "restart", "wait")

    def __init__(self, pc):
        self.pc = pc

    def remote(self, n, payload):
        self.pc.set_remote_description(SessionDescription(TYPES[n % 4], text_of(payload)))

    def local(self, n, payload):
        self.pc.set_local_description(SessionDescription("rollback") if n % 4 == 3 else None)

    def candidate(self, n, payload):
        self.pc.add_ice_candidate(IceCandidate(text_of(payload), sdp_mline_index=n % 4))

    def add(self, n, payload):
        if n % 3 == 2:
            self.pc.create_data_channel("chat")
        else:
            self.pc.add_track(("audio", "video")[n % 3])

    def change(self, n, payload):
        if transceivers := self.pc.transceivers:
            chosen = transceivers[n % len(transceivers)]
            chosen.stop() if n & 16 else chosen.set_direction(DIRECTIONS[n >> 2 & 3])

    def restart(self, n, payload):
        self.pc.restart_ice(new_peer=bool(n & 1))

    def snapshot(self):
        pc = self.pc
        mids = [(each.mid, each.direction, each.current_direction) for each in pc.transceivers]
        return pc.signaling_state, pc.local_description, pc.remote_description, mids

    def step(self, name, n, payload):
        """A call raises only what its documentation says, and then it has changed nothing."""
        before = self.snapshot()
        allowed = RtcError if name == "add" else (NegotiationError, InvalidStateError)
        try:
            getattr(self, name)(n, payload)
        except allowed:
            assert self.snapshot() == before

    @classmethod
    async def play(cls, data):
        async with (
            open_virtual_network() as network,
            open_peer_connection(network=network.add_host()) as pc,
        ):
            machine = cls(pc)
            for op, n, payload in split_steps(data)[1:]:
                if (name := cls.STEPS[op % len(cls.STEPS)]) == "wait":
                    await trio.sleep(seconds(n))
                else:
                    machine.step(name, n, payload)
            await trio.sleep(0.1)
            json.dumps(pc.get_stats().to_dict(), allow_nan=False)
            negotiated = pc.current_remote_description is not None
            pc.close()
        return negotiated

    @classmethod
    def run_script(cls, data):
        return trio.run(cls.play, data, clock=trio.testing.MockClock(autojump_threshold=0))

    @classmethod
    def seeds(cls):
        small = [text for text in descriptions() if len(text) < 1500]
        trickled = ("candidate", 0, b"candidate:1 1 udp 1 192.0.2.1 9 typ host")
        for text, following in itertools.pairwise(small):
            answer = text.replace(b"actpass", b"active")
            yield cls.script(
                0,
                *(trickled, ("remote", 0, text), ("add",), ("local",), ("wait", 30), ("change",)),
                *(("restart",), ("local",), ("remote", 2, answer), ("remote", 1, answer)),
                *(("remote", 0, following), ("remote", 3), ("remote", 0, text), ("local",)),
            )
        for browser in ("chromium", "firefox"):
            answer, offer = (
                (DATA / "sdp" / f"{browser}-{name}.sdp").read_bytes()
                for name in ("answer-av-data", "reoffer-stopped-video")
            )
            added = (("add", n) for n in range(3))
            yield cls.script(
                0, *added, ("local",), ("remote", 1, answer), ("remote", 0, offer), ("local",)
            )


TARGETS = {"signalling": Signalling.target()}
