"""Which simulcast layers a section carries, in each direction (RFC 8851, 8852 and 8853)."""

import re
from collections.abc import Sequence

import attrs

from ..._model.plan import REPAIRED_RID_URI, RID_URI, MediaPlan, RemoteSource, TransceiverState
from ..sdp import Section
from ..sdp.parse_rtp import MAX_RIDS
from .directions import receives

# RFC 8852 3 allows only these characters, and a one-byte header extension holds only this many.
_RID = re.compile(r"[A-Za-z0-9]{1,16}")


def checked_rids(kind: str, rids: Sequence[str]) -> tuple[str, ...]:
    if isinstance(rids, str | bytes) or not isinstance(rids, Sequence):
        raise TypeError("rids must be a sequence of strings, such as ['q', 'h', 'f']")
    if rids and kind != "video":
        raise ValueError("only video can have rids, since audio is not sent as simulcast")
    if len(rids) > MAX_RIDS:
        raise ValueError(f"a transceiver can have at most {MAX_RIDS} rids")
    for rid in rids:
        if not isinstance(rid, str):
            raise TypeError(f"a rid must be a string, not {type(rid).__name__}")
        if not _RID.fullmatch(rid):
            raise ValueError(f"a rid is 1 to 16 ASCII letters and digits, not {rid!r}")
        if rids.count(rid) > 1:
            raise ValueError(f"each layer needs a rid of its own, but {rid!r} is repeated")
    return tuple(rids)


def wanted_rids(transceiver: TransceiverState, theirs: Section) -> tuple[str, ...]:
    """Those of our layers that the peer's section asks for, if it can tell them apart."""
    if not _reads(theirs, RID_URI):
        return ()
    return tuple(rid for rid in theirs.receive_rids if rid in transceiver.layers)


def with_sent_layers(plan: MediaPlan, ours: Section, theirs: Section) -> MediaPlan:
    rids = tuple(rid for rid in wanted_rids(plan.transceiver, theirs) if rid in ours.send_rids)
    if not rids:
        return plan
    formats = plan.send_formats
    if not _reads(theirs, REPAIRED_RID_URI):
        # Nothing would say which layer an RTX stream repairs, so packets go again as they were.
        formats = tuple(
            attrs.evolve(each, rtx_payload_type=None, feedback=each.feedback - {"rtx"})
            for each in formats
        )
    paused = theirs.paused_rids.intersection(rids)
    return attrs.evolve(plan, send_formats=formats, send_rids=rids, paused_rids=paused)


def _reads(theirs: Section, uri: str) -> bool:
    return any(each.uri == uri and receives(each.direction) for each in theirs.extensions)


def received_layers(
    ours: Section, theirs: Section
) -> tuple[tuple[str, ...], tuple[RemoteSource, ...]]:
    """The simulcast layers that the peer sends, and the sources that need no rid to be routed.

    Layers are declared by ``a=simulcast`` (RFC 8853), or else by the older ``a=ssrc-group:SIM``.
    """
    rids = tuple(rid for rid in theirs.send_rids if rid in ours.receive_rids)
    grouped = [source for source in theirs.sources if source.rid is not None]
    if theirs.media != "video" or not (rids or grouped):
        return (), tuple(s if s.rid is None else attrs.evolve(s, rid=None) for s in theirs.sources)
    if rids and (not grouped or any(each.uri == RID_URI for each in ours.extensions)):
        return rids, ()
    rids = rids or tuple(source.rid for source in grouped if source.rid is not None)
    named = zip(rids, grouped, strict=False)
    return rids, tuple(attrs.evolve(source, rid=rid) for rid, source in named)
