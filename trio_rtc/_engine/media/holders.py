"""Finds all that holds a connection's media, for a review of its `MemoryBudget`."""

from collections.abc import Iterable, Iterator
from functools import partial

from ..memory import Holder
from .track import Track
from .track_queue import TrackQueue
from .transceiver import Transceiver

# Bytes, rounded up from what tracemalloc shows.
_PACKET = 600  # the objects of a received packet, and its place in any of the buffers
_EXTENSIONS, _EXTENSION = 200, 80
_SECTION, _SEND_LAYER = 16_000, 12_000  # their settings and state, without any media
_SOURCE, _READER = 6000, 5000
_REPORT, _REPORT_NUMBER = 300, 40  # an RTCP message, and each SSRC or sequence number in it


def survey(
    transceivers: Iterable[Transceiver], ended: Iterable[Track], now: float
) -> tuple[list[Holder], int]:
    """The holders, and the bytes of state that can't be shed."""
    holders, tracks, fixed = [], dict.fromkeys(ended), 0
    for transceiver in transceivers:
        fixed += _SECTION + _SEND_LAYER * len(transceiver.sender.layers)
        for layer in transceiver.sender.layers:
            holders.append(Holder(layer.stream.held, layer.stream.shed))
        reports = transceiver.reports
        heaviest = _REPORT + _REPORT_NUMBER * transceiver.longest_report
        holders.append(Holder(reports.count * heaviest, reports.shed))
        if transceiver.track is not None:
            tracks[transceiver.track] = None
    for track in tracks:
        holders += _holders_of(track, now)
        fixed += _SOURCE * len(track.sources) * (1 + len(track.queues))
        fixed += _READER * len(track.queues)
    return holders, fixed


def _holders_of(track: Track, now: float) -> Iterator[Holder]:
    """Each packet counts as the track's largest so far, which saves adding up their sizes."""
    weight = _PACKET + track.largest_packet
    if track.numbers.uris:
        weight += _EXTENSIONS + _EXTENSION * len(track.numbers.uris)
    for queue in track.queues:
        yield Holder(queue.held(weight), partial(_shed_queue, track, queue, weight, now))
    for source in track.sources.values():
        yield Holder(source.held(weight), partial(source.give_up_repairs, weight, now))
    for feed in track.feeds:
        for layer in feed.layers.values():
            yield Holder(layer.cache.count * weight, layer.cache.shed)


def _shed_queue(track: Track, queue: TrackQueue, weight: int, now: float, keep: float) -> None:
    queue.shed(weight, keep)
    track.ask_for_keyframes(now)
    queue.on_media()
