"""Says once why a section, or our direction of one, will carry nothing or play out of sync.

Negotiation succeeds when sections are rejected, and the rest of the call works, so nothing else
would tell the application. What either side has stopped or paused on purpose is not reported.
"""

from collections.abc import Iterable, Iterator, Sequence

from ..._log import get_logger
from ..._model.codecs import defining_parameters, is_dtmf, is_fec
from ..._model.media import Codec
from ..._model.plan import MediaPlan
from ..sdp import Section
from .capabilities import Capabilities
from .directions import sends
from .exchange import Exchange
from .red import is_red

logger = get_logger("trio_rtc.sdp")

# A peer chooses the names that a warning quotes, and must not make it long.
_MAX_LISTED = 8
_MAX_NAME_LENGTH = 80


class SectionWarnings:
    """Logs each cause once for a connection, and for each kind of media."""

    def __init__(self, capabilities: Capabilities, default_stream: str) -> None:
        self._default_stream = default_stream
        self._capabilities = capabilities
        self._said: set[tuple[str, str]] = set()

    def review(self, exchange: Exchange, before: Exchange | None) -> None:
        """``exchange`` has a final answer, and ``before`` is the previous one with the same peer.

        Call this before the transceivers of rejected sections are stopped.
        """
        earlier = {each.mid: each for each in before.local.sdp.sections} if before else {}
        unbundled, transported = [], _with_transport(exchange)
        idle = not _carries_anything(exchange)
        for ours, theirs in _offered_sections(exchange):
            if ours.mid in exchange.media:
                self._check_direction(exchange, theirs, earlier.get(ours.mid), idle=idle)
                self._check_layers(exchange.media[ours.mid], theirs)
            elif ours.mid in exchange.accepted:
                if ours.sctp_port and not theirs.sctp_port and ours.mid not in earlier:
                    self._peer_rejected(ours)
            elif theirs.rejected:
                if before is None or ours.mid not in before.accepted:
                    self._peer_rejected(ours)
            elif theirs.mid not in transported:
                unbundled.append(_name(theirs))
            else:
                self._we_rejected(exchange, ours, theirs)
        if unbundled:
            self._say(
                ("bundle", ""),
                f"nothing will flow in {_listed(unbundled)}: the peer's {exchange.remote.type} does"
                " not put all sections in one BUNDLE group, and a connection has one transport."
                " Turn BUNDLE on in the peer; for GStreamer, set bundle-policy=max-bundle",
            )
        self._check_default_stream(exchange)

    def _check_default_stream(self, exchange: Exchange) -> None:
        sent = (plan.transceiver for plan in exchange.media.values() if plan.sending)
        kinds = [each.kind for each in sent if each.stream_ids == (self._default_stream,)]
        if kinds.count("audio") > 1 and "video" in kinds:
            self._say(
                ("stream", ""),
                "several audio tracks share the default stream with video, and Chromium keeps only"
                " one of them in sync with one picture. Give each person's tracks their own"
                " `stream_ids`",
            )

    def _check_layers(self, plan: MediaPlan, theirs: Section) -> None:
        rids = list(plan.transceiver.layers)
        if plan.sending and len(rids) > 1 and not plan.send_rids:
            self._say(
                ("simulcast", ""),
                f"only the layer {rids[0]!r} will be sent in {_name(theirs)}: the peer does not"
                " take our simulcast, which needs our rids in its a=simulcast line and the rid"
                " header extension. Turn simulcast on in the peer, or leave out `rids`",
            )

    def _check_direction(
        self, exchange: Exchange, theirs: Section, before: Section | None, *, idle: bool
    ) -> None:
        plan, kind = exchange.media[theirs.mid], exchange.remote.type
        direction, origin = plan.transceiver.direction, plan.transceiver.origin
        if kind == "offer" and theirs.direction == "inactive":
            return  # The peer has put it on hold.
        said = f"the peer's {kind} says {theirs.direction}"
        # "sendrecv" is a default, which many programs that only receive leave as it is.
        if direction == "sendonly" or (sends(direction) and origin == "add_track"):
            if not (plan.sending or (before and before.track_id is not None)):
                self._say(
                    ("send", theirs.media),
                    f"our track in {_name(theirs)} will not be sent: {said}. Give the peer's"
                    " transceiver the direction recvonly or sendrecv",
                )
            return
        # A viewer asks for all that there may be, and a section may wait for a later track. So an
        # idle section is a mistake only on a connection that carries nothing else.
        if before is None and direction != "inactive" and idle:
            self._say(
                ("idle", theirs.media),
                f"nothing will flow in {_name(theirs)}: {said}, and our transceiver is"
                f" {direction}. Add a track on the side that is meant to send",
            )

    def _peer_rejected(self, ours: Section) -> None:
        if ("rejected", ours.media) in self._said:
            return
        text = (
            "data channels can't open, because the peer rejected the data section; enable data"
            " channels on the peer, or create none"
        )
        if ours.formats:
            text = (
                f"the peer rejected {_name(ours)}. It may have none of the codecs that we offered"
                f" ({_codecs_of(ours)}); add one of its own to `codecs`"
            )
        self._say(("rejected" if ours.formats else "data-rejected", ours.media), text)

    def _we_rejected(self, exchange: Exchange, ours: Section, theirs: Section) -> None:
        if theirs.media not in ("audio", "video") or "RTP/" not in theirs.protocol.upper():
            self._say(
                ("profile", ""),
                f"nothing will flow in {_name(theirs)}, whose profile is"
                f" {_shown(theirs.protocol)}: a connection carries audio and video as"
                " UDP/TLS/RTP/SAVPF, and one section of data channels as UDP/DTLS/SCTP. Have the"
                " peer use those",
            )
            return
        if ("codec", ours.media) in self._said:
            return
        transceiver = exchange.local.transceivers.get(ours.mid)
        preferences = transceiver.codec_preferences if transceiver else ()
        usable = preferences or self._capabilities.offered_codecs(ours.media)
        option = "the transceiver's codec preferences" if preferences else "`codecs`"
        self._say(
            ("codec", ours.media),
            f"nothing will flow in {_name(theirs)}, which has no codec in common: the peer has"
            f" {_codecs_of(theirs)}, and we have {_codec_names(usable)}. Add one of the peer's to"
            f" {option}, or have it use one of ours",
        )

    def _say(self, key: tuple[str, str], text: str) -> None:
        if key not in self._said:
            self._said.add(key)
            logger.warning("%s", text, code=key[0])


def _offered_sections(exchange: Exchange) -> Iterator[tuple[Section, Section]]:
    """Our section and the peer's, wherever the offer had a live one that we have not stopped."""
    local = exchange.local
    for ours, theirs in zip(local.sdp.sections, exchange.remote.sdp.sections, strict=True):
        transceiver = local.transceivers.get(ours.mid)
        stopped = transceiver is not None and transceiver.direction == "stopped"
        if not (stopped or (ours if local.type == "offer" else theirs).rejected):
            yield ours, theirs


def _carries_anything(exchange: Exchange) -> bool:
    media = exchange.media.values()
    return exchange.sctp is not None or any(plan.sending or plan.receiving for plan in media)


def _with_transport(exchange: Exchange) -> set[str]:
    """The mids for which the peer wants no transport other than the one that we use."""
    mids, taken = set(), exchange.accepted | exchange.local.transceivers.keys()
    for section in exchange.remote.usable:
        mids.add(section.mid)
        if section.mid in taken and not exchange.remote.bundled:
            break
    return mids


def _name(section: Section) -> str:
    return f"the {_shown(section.media)} section with mid '{_shown(section.mid)}'"


def _codecs_of(section: Section) -> str:
    return _codec_names([entry.codec for entry in section.formats])


def _codec_names(codecs: Sequence[Codec]) -> str:
    names = []
    for codec in codecs:
        if not (is_dtmf(codec) or is_fec(codec) or is_red(codec)):
            details = [f"{key}={value}" for key, value in defining_parameters(codec).items()]
            name = f"{codec.mime_type.partition('/')[2]}/{codec.clock_rate}"
            names.append(_shown(";".join([name, *details])))
    return _listed(names) or "none"


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MAX_LISTED]) + (" and more" if distinct[_MAX_LISTED:] else "")


def _shown(text: str) -> str:
    return ascii(text[:_MAX_NAME_LENGTH])[1:-1]
