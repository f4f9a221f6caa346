"""`trio_rtc.aio` is the Trio API over again, in its objects and in its stubs."""

import ast
import importlib
import inspect

import pytest
import trio

import trio_rtc
from trio_rtc import aio

from ..surface import MODULES, SYNTAX, aio_name
from .loops import in_virtual_time
from .porting import load
from .stubs import path_of, stub_of

peers = load("tests.lab.peers")


def shape(member):
    if isinstance(member, property):
        return "property", shape(member.fget)
    return inspect.iscoroutinefunction(member), inspect.signature(member), member.__doc__


def public(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


def is_for_trio(value):
    if inspect.isclass(value):
        return any(inspect.iscoroutinefunction(getattr(value, name)) for name in public(value))
    return inspect.iscoroutinefunction(value) or getattr(value, "__name__", "").startswith("open_")


@pytest.mark.parametrize("module", MODULES)
def test_names_arguments_and_docstrings_are_the_same(module):
    source, face = map(importlib.import_module, (module, aio_name(module)))
    assert face.__all__ == source.__all__
    for name in source.__all__:
        theirs, ours = getattr(source, name), getattr(face, name)
        if ours is theirs:
            assert not is_for_trio(theirs), name
        elif inspect.isclass(theirs):
            assert (ours.__module__, ours.__name__) == (face.__name__, name)
            assert public(ours) == public(theirs)
            assert {*SYNTAX} & {*dir(ours)} == {*SYNTAX} & {*dir(theirs)}
            for member in public(theirs):
                assert shape(getattr(ours, member)) == shape(getattr(theirs, member))
        else:
            assert shape(ours) == shape(theirs)


def test_values_and_errors_are_the_same_objects():
    for name in ("IceOptions", "Certificate", "RtpPacket", "PeerStats", "ClosedError", "UdpMux"):
        assert getattr(aio, name) is getattr(trio_rtc, name)
    assert aio.whip.HttpError is trio_rtc.whip.HttpError
    assert aio.media.JitterBuffer is trio_rtc.media.JitterBuffer


def statements(text):
    """Without what the formatter may change."""
    tree, found = ast.parse(text), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = " ".join(node.value.split())
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            found |= {f"from {node.module} import {ast.unparse(name)}" for name in node.names}
        else:
            found.add(ast.unparse(node))
    return found


@pytest.mark.parametrize("module", MODULES)
def test_the_stubs_are_up_to_date(module):
    written = path_of(module).read_text(encoding="utf-8")
    assert statements(written) == statements(stub_of(module)), "run python -m tests.aio.stubs"


@in_virtual_time
async def test_an_object_has_one_face_however_it_is_reached():
    async with aio.testing.open_virtual_network() as net, peers.open_pair(net) as pair:
        sender = pair.a.add_track("audio")
        await aio.testing.connect(pair.a, pair.b)
        track = await pair.b.accept_track()
        assert isinstance(sender, aio.RtpSender) and isinstance(track, aio.RemoteTrack)
        assert pair.a.transceivers == (sender.transceiver,)
        assert sender.transceiver.sender is sender
        assert track.transceiver.remote_track is track
        assert track.packets is track.packets
        assert not isinstance(track.packets, trio.abc.ReceiveChannel)
        assert "connected" in repr(pair.a)


def test_bad_arguments_are_refused_at_the_call_as_under_trio():
    with pytest.raises(TypeError, match="ice_servers must be a sequence"):
        aio.open_peer_connection(ice_servers="stun:example.org")
    with pytest.raises(TypeError, match="no public constructor"):
        aio.PeerConnection()
