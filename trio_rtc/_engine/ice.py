"""What the engine needs from ICE, whose sockets and tasks live a layer above it."""

from collections.abc import Sequence
from typing import Protocol

from .._model.candidate import Candidate
from .._model.ice_server import IceServer
from .._model.plan import Plan, RemoteIce
from .._model.signalling import IceCredentials
from .._model.states import GatheringState, IceRole, IceState
from .._model.stats import IceStats


class Path(Protocol):
    """An ICE transport. Each member is described where it is implemented."""

    @property
    def state(self) -> IceState: ...
    @property
    def gathering_state(self) -> GatheringState: ...
    @property
    def writable(self) -> bool: ...
    @property
    def round_trip_time(self) -> float | None: ...
    @property
    def failure_reason(self) -> str | None: ...
    @property
    def generation(self) -> int: ...
    @property
    def local_candidates(self) -> Sequence[Candidate]: ...
    def begin_generation(
        self, credentials: IceCredentials, role: IceRole, ice_servers: Sequence[IceServer] | None
    ) -> None: ...
    def abandon_generation(self) -> None: ...
    def set_remote(self, credentials: IceCredentials, *, lite: bool) -> None: ...
    def add_remote_candidate(self, candidate: Candidate | None) -> None: ...
    def forget_peer(self, *, keep_newest: bool) -> None: ...
    def send(self, datagrams: list[bytes]) -> None: ...
    def count_drop(self, n: int = 1) -> None: ...
    def stats(self) -> IceStats: ...
    def close(self) -> None: ...


class Generations:
    """Keeps a path's ICE generations in step with the negotiated plan."""

    __slots__ = ("_answered", "_local", "_path", "_remote", "_servers", "restart_asked")

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local: IceCredentials | None = None  # of the newest generation
        self._answered: IceCredentials | None = None  # of the newest that has a remote side
        self._remote: RemoteIce | None = None
        self._servers: Sequence[IceServer] | None = None
        self.restart_asked = False  # and its generation has not begun

    @property
    def unanswered(self) -> bool:
        """Whether the newest generation still lacks remote credentials."""
        return self._local != self._answered

    def ask_restart(self, servers: Sequence[IceServer] | None) -> None:
        self.restart_asked = True
        if servers is not None:
            self._servers = servers

    def begin(self, plan: Plan) -> bool:
        """Begin a generation if the plan has new credentials. If this raises, nothing changed."""
        if plan.local_ice is None or plan.local_ice in (self._local, self._answered):
            return False
        self._path.begin_generation(plan.local_ice, plan.ice_role, self._servers)
        self._local = plan.local_ice
        self.restart_asked = False
        return True

    def roll_back(self, plan: Plan, *, restart_due: bool) -> None:
        """Abandon the newest generation if the plan no longer has it."""
        if self.unanswered and plan.local_ice != self._local:
            self._path.abandon_generation()
            self._local = self._answered
            self.restart_asked = restart_due

    def pair(self, plan: Plan) -> bool:
        """Hand over what is new of the remote credentials and candidates.

        Returns whether that disowned an address. Anyone who has seen an offer can pass its checks
        until the answer says who the peer is.
        """
        remote, known = plan.remote_ice, self._remote
        if remote is None or (remote == known and not self.unanswered):
            return False
        disowned = False
        if self.unanswered or known is None or remote.credentials != known.credentials:
            pairs = len(self._path.stats().pairs)
            self._path.set_remote(remote.credentials, lite=remote.lite)
            disowned = len(self._path.stats().pairs) < pairs
            known = None
        self._answered, self._remote = self._local, remote
        seen = set(known.candidates) if known else set()
        for candidate in remote.candidates:
            if candidate not in seen:
                self._path.add_remote_candidate(candidate)
        if remote.complete:
            self._path.add_remote_candidate(None)
        return disowned
