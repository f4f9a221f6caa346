"""Turns a transport's state into statistics and explanations."""

from collections.abc import Iterable

import attrs

from ..._model.drops import Drops
from ..._model.states import IceRole, IceState
from ..._model.stats import IceStats
from ..._proto.ice import Generation, LocalSide, Pair, candidate_stats
from ..net import Port

_MAX_SERVERS_NAMED = 4


@attrs.define
class Counters:
    packets_sent: int = 0
    packets_received: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


def snapshot(
    state: IceState,
    role: IceRole | None,
    counters: Counters,
    drops: Drops,
    side: LocalSide | None,
    generations: Iterable[Generation | None],
    selected: Pair | None,
) -> IceStats:
    checklists = [g.checklist for g in dict.fromkeys(generations) if g is not None]
    pairs = [pair for checklist in checklists for pair in checklist.pairs.values()]
    remote = [c for checklist in checklists for c in checklist.candidates.values()]
    remote += [pair.remote for pair in pairs]
    local = []
    if side is not None:
        relay_protocols = side.relay_protocols
        local = [candidate_stats(c, relay_protocols.get(c)) for c in side.candidates]
    return IceStats(
        state=state,
        role=role,
        **attrs.asdict(counters),
        packets_dropped=drops.total,
        drops=drops.snapshot(),
        local_candidates=tuple(local),
        remote_candidates=tuple(dict.fromkeys(map(candidate_stats, remote))),
        pairs=tuple(pair.stats() for pair in sorted(pairs, key=lambda pair: -pair.priority)),
        selected_pair=selected.stats() if selected else None,
        server_errors=dict(side.server_errors) if side else {},
    )


def explain(failure: str, side: LocalSide, ports: Iterable[Port]) -> str:
    """Add to ICE's own account what the servers and the sockets had to say."""
    notes = [f"{url}: {why}" for url, why in side.server_errors.items()][:_MAX_SERVERS_NAMED]
    errors = (port.last_error for port in ports if port.last_error)
    if (error := next(errors, None)) is not None:
        notes.append(f"The last socket error was: {error}")
    return ". ".join((failure, *notes))
