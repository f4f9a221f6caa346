"""What a whole connection asks the ciphers to seal."""

import random
from collections import Counter
from unittest.mock import Mock

import pytest
import trio

from trio_rtc import EncodedFrame, SessionDescription
from trio_rtc._proto.srtp.ciphers import make_transform
from trio_rtc.testing import connect

from ...lab.media_kit import open_flow, packet
from ...lab.peers import exchange, open_pair


@pytest.mark.interpreted
@pytest.mark.parametrize("seed", range(2))
async def test_no_keystream_is_used_twice_in_a_connections_life(net, monkeypatch, seed):
    sealed, chance = Counter(), random.Random(seed)

    def make_spy(profile, key, salt, kind):
        transform = make_transform(profile, key, salt, kind)

        def seal_rtp(header, payload, ssrc, index):
            sealed[key, ssrc, index] += 1
            return transform.seal_rtp(header, payload, ssrc, index)

        spy = Mock(wraps=transform, tag_size=transform.tag_size)
        spy.seal_rtp = seal_rtp
        return spy

    monkeypatch.setattr("trio_rtc._proto.srtp.context.make_transform", make_spy)
    # Every sender gets the same SSRC and the same first sequence number. Credentials stay random.
    monkeypatch.setattr("secrets.randbelow", lambda n: 7 if n <= 2**32 else chance.randrange(n))
    async with open_flow(net, "audio") as flow, open_pair(net) as others:
        pc, peer, sender, spare = flow.a, flow.b, flow.sender, [others.a, others.b]
        for change in chance.sample(["recycle", "rollback", "new peer"] * 2, 6):
            for number in range(60):
                step = chance.choice([0, 1, 1, 1, -5, 1024, -1024, 2999, 32768, 65535])
                sender.send_rtp(packet(2**16 + number + step, ssrc=chance.choice([0, 0, 0, 1])))
                if number % 20 == 0:
                    sender.send_frame(EncodedFrame(data=b"\xf8\xff\xfe", timestamp=step))
                    sender.send_dtmf("1")
                await trio.sleep(0.01)
            if change == "recycle":
                sender.transceiver.stop()
                await exchange(pc, peer)
                sender = pc.add_track("audio")
            elif change == "rollback":
                sender.transceiver.set_direction("inactive")
                pc.set_local_description()
                pc.set_local_description(SessionDescription("rollback", ""))
                sender.transceiver.set_direction("sendrecv")
            else:
                pc.restart_ice(new_peer=True)
                peer = spare.pop()
            await connect(pc, peer)
    assert len({key for key, _, _ in sealed}) >= 2
    assert len(sealed) > 100
    assert set(sealed.values()) == {1}
