"""Negotiators, and short ways to move descriptions between them."""

import itertools
import re

from trio_rtc import DEFAULT_CODECS, Limits, SessionDescription
from trio_rtc._proto.jsep import Negotiator
from trio_rtc._proto.sdp import parse

ROLLBACK = SessionDescription("rollback")
_keys = itertools.count()


def new(**options):
    defaults = {
        "fingerprint": "sha-256 " + next(_keys).to_bytes(32).hex(":").upper(),
        "codecs": DEFAULT_CODECS,
        "header_extensions": (),
        "feedback": ("nack", "rtx", "pli", "fir", "remb", "twcc"),
        "lite": False,
        "limits": Limits(),
    }
    return Negotiator(**defaults | options)


def describe(side, description=None):
    side.set_local_description(description, lambda plan: None)
    rollback = description is not None and description.type == "rollback"
    return description if rollback else side.local_description


def exchange(offerer, answerer):
    answerer.set_remote_description(offer := describe(offerer))
    offerer.set_remote_description(answer := describe(answerer))
    return offer, answer


def in_call(**options):
    """Two sides that have negotiated audio, video and data, offered by the first."""
    a, b = new(**options), new(**options)
    for side in (a, b):
        side.add_track("audio", ["call"])
        side.add_track("video", ["call"])
    a.need_data()
    exchange(a, b)
    return a, b


def answer_to(text, **options):
    side = new(**options)
    side.set_remote_description(SessionDescription("offer", text))
    return side, describe(side)


def edited(description, pattern, replacement):
    text, count = re.subn(pattern, replacement, description.sdp)
    assert count, pattern
    return SessionDescription(description.type, text)


def sections(description):
    return parse(description.sdp).sections


def layout(description):
    """Each section's mid, with a minus in front if it is rejected."""
    return [f"{'-' * each.rejected}{each.mid}" for each in sections(description)]


def values(description, name):
    return set(re.findall(rf"a={name}:(.*)\r", description.sdp))


def names(formats):
    return [each.codec.mime_type.partition("/")[2] for each in formats]


def snapshot(side):
    """All that a caller can see."""
    return (
        side.signaling_state,
        side.plan,
        side.negotiation_needed,
        side.local_description,
        side.remote_description,
        [(each, each.mid, each.direction, each.current_direction) for each in side.transceivers],
    )
