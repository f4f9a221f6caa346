"""ICE on its own: a path through NATs for unreliable, unencrypted datagrams."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import final

import trio
from trio.lowlevel import enable_ki_protection

from .._home import at_home
from .._model.candidate import HeldCandidates, Trickled
from .._model.errors import MessageTooLargeError
from .._model.ice_server import IceServer
from .._model.signalling import IceCandidate, IceCredentials
from .._model.states import GatheringState, IceAgentState, IceRole, IceState
from .._model.stats import IceStats
from .._model.tokens import new_credentials
from .._proto.ice import check_credentials
from .._proto.stun import is_stun
from .._runtime.errors import ClosedError, ConnectionFailedError
from .._runtime.ice import IceOptions, IceTransport
from .._runtime.lifetime import Background, Lifetime
from .._runtime.net import Network, host_of
from .._runtime.waiting import WaitQueue, Wakeups
from .._util import NoPublicConstructor
from .arguments import check_type, sequence_of
from .iterators import LocalCandidates, StateWatch

RECOVERY_TIME = 30.0  # from "failed" until send and receive raise
LINGER_TIME = 5.0  # for TURN servers to confirm a release
# What fits a 1500-byte link, with IPv6 and a TURN Send indication: no path does better.
MAX_PAYLOAD_SIZE = 1400
MAX_UNREAD = 1024  # datagrams; later ones are dropped, as a socket would
MAX_UNREAD_BYTES = MAX_UNREAD * 1500

_DEFAULT_OPTIONS = IceOptions()


def open_ice_agent(
    *,
    role: IceRole,
    ice_servers: Sequence[IceServer] = (),
    ice_options: IceOptions = _DEFAULT_OPTIONS,
    network: Network | None = None,
) -> AbstractAsyncContextManager["IceAgent"]:
    """Open an `IceAgent` for the length of an ``async with`` block.

    Args:
        role: ``"controlling"`` on one side and ``"controlled"`` on the other. If both sides choose
            the same, ICE settles it. A lite agent is always controlled.
        ice_servers: STUN and TURN servers. There is no default server.
        ice_options: Which addresses, ports and protocols ICE may use.
        network: A host from ``trio_rtc.testing``, in place of the real network.
    """
    if role not in ("controlling", "controlled"):
        raise ValueError(f"role must be 'controlling' or 'controlled', not {role!r}")
    servers = sequence_of("ice_servers", ice_servers, IceServer)
    check_type("ice_options", ice_options, IceOptions)
    if network is not None:
        check_type("network", network, Network)

    def build(scope: trio.CancelScope) -> tuple[IceAgent, Background]:
        agent = IceAgent._create(scope, role, servers, ice_options, network)
        return agent, agent._transport.tasks.run

    return Lifetime(build, host_of(network))


@final
@at_home()
class IceAgent(trio.abc.Channel[bytes], metaclass=NoPublicConstructor):
    """One side of an ICE connection, from `open_ice_agent`.

    Datagrams may be lost, repeated or reordered, and are not encrypted. Once the agent is closed,
    its getters still work and every other call but `close` and `aclose` raises `ClosedError`.
    """

    def __init__(
        self,
        scope: trio.CancelScope,
        role: IceRole,
        servers: Sequence[IceServer],
        options: IceOptions,
        network: Network | None,
    ) -> None:
        self._transport = IceTransport(
            ice_servers=servers,
            options=options,
            network=network,
            recovery_time=RECOVERY_TIME,
            on_datagrams=self._on_datagrams,
            on_change=self._on_change,
        )
        self._scope = scope
        self._first_role: IceRole = "controlled" if options.lite else role
        self._credentials = new_credentials()
        self._held = HeldCandidates()
        self._unread: deque[bytes] = deque()
        self._unread_bytes = 0
        self._wakeups = Wakeups()
        self._home = self._wakeups.home
        self._changes = WaitQueue(self._wakeups, ordered=False)
        self._senders = WaitQueue(self._wakeups)
        self._receivers = WaitQueue(self._wakeups)

    # Signalling

    @enable_ki_protection
    def start_gathering(self) -> None:
        """Open the sockets and ask the servers. Calling it again does nothing.

        Raises:
            OSError: No socket could be opened, as when ``port_range`` is used up.
        """
        self._check_open()
        if self._transport.agent.local is None:
            self._transport.begin_generation(self._credentials, self.role)
            self._on_change()

    @enable_ki_protection
    def set_remote_credentials(self, credentials: IceCredentials, /) -> None:
        """Start checking, and gathering too if that has not begun.

        Raises:
            NegotiationError: The credentials are malformed.
        """
        self._check_open()
        check_type("credentials", credentials, IceCredentials)
        check_credentials(credentials)
        self._transport.vet([each.candidate for each in self._held if each.candidate])
        self.start_gathering()
        if self._transport.agent.unanswered:  # The wait for these credentials does not count.
            self._transport.recovery.renew(trio.current_time())
        self._transport.set_remote(credentials)
        self._add([each for each in self._held if self._is_due(each)])
        self._held.release(self._is_due)
        self._on_change()

    @enable_ki_protection
    def add_remote_candidate(self, candidate: IceCandidate | None, /) -> None:
        """Add one of the peer's candidates. None, or an empty one, says that there are no more.

        One that comes before its credentials is held for them.

        Raises:
            NegotiationError: The candidate is malformed.
        """
        self._check_open()
        if candidate is not None:
            check_type("candidate", candidate, IceCandidate)
        trickled = Trickled.parse(candidate)
        self._transport.vet([trickled.candidate] if trickled.candidate else [])
        if self._is_due(trickled):
            self._add([trickled])
        else:
            self._held.hold(trickled)
        self._on_change()

    def _is_due(self, trickled: Trickled) -> bool:
        newest = self._transport.agent.newest
        ufrag = newest.identity.remote_ufrag if newest else None
        return ufrag is not None and trickled.ufrag in (None, ufrag.decode())

    def _add(self, trickled: list[Trickled]) -> None:
        candidates = [each.candidate for each in trickled if each.candidate]
        self._transport.add_remote_candidates(candidates, complete=len(candidates) < len(trickled))

    @enable_ki_protection
    def restart(self, *, ice_servers: Sequence[IceServer] | None = None) -> None:
        """Gather again under new `local_credentials`, with ``ice_servers`` if they are given.

        The two sides then exchange credentials and candidates as at first. Meanwhile the old path
        carries data, if it still can.
        """
        self._check_open()
        if ice_servers is not None:
            ice_servers = sequence_of("ice_servers", ice_servers, IceServer)
        credentials = new_credentials()
        self._transport.begin_generation(credentials, self.role, ice_servers)
        self._credentials = credentials
        self._on_change()

    def local_candidates(self, *, follow: bool = False) -> AsyncIterator[IceCandidate]:
        """This generation's candidates from its first, ending with the ``""`` marker.

        It waits for `start_gathering`. With ``follow`` it runs on through every restart, until the
        agent is closed.
        """
        self._check_open()
        return LocalCandidates(self._transport, self._changes, follow=follow)

    def watch_state(self) -> AsyncIterator[IceAgentState]:
        """The current state, then the latest after each change. It ends after ``"closed"``."""
        return StateWatch(self._state, self._changes)

    async def wait_connected(self) -> None:
        """Wait for a working path; after `restart`, for a new one.

        Raises:
            ConnectionFailedError: ICE has failed, for the reason in the message.
        """
        await self._changes.wait(self._connected)

    def _connected(self) -> None:
        self._check_open()
        transport = self._transport
        if transport.generation_failure is not None:
            raise ConnectionFailedError(transport.generation_failure)
        if not transport.generation_working or transport.state == "disconnected":
            raise trio.WouldBlock

    # Data

    async def send(self, value: bytes) -> None:
        """Send one datagram, waiting until there is a path for it.

        Raises:
            MessageTooLargeError: It is over 1400 bytes.
            ValueError: It is empty, or the peer would take it for a STUN message.
            ConnectionFailedError: ICE has been failed for 30 s, and has not been restarted.
        """
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f"a datagram must be bytes, not {type(value).__name__}")
        datagram = bytes(value)
        if len(datagram) > MAX_PAYLOAD_SIZE:
            raise MessageTooLargeError(
                f"a datagram holds at most {MAX_PAYLOAD_SIZE} bytes, not {len(datagram)}"
            )
        if not datagram or is_stun(datagram):
            raise ValueError("a datagram can't be empty, or begin with a STUN header")
        await self._senders.wait(lambda: self._send_now(datagram))

    def _send_now(self, datagram: bytes) -> None:
        if not self._transport.writable:
            self._check_usable()
            raise trio.WouldBlock
        self._transport.send([datagram])

    async def receive(self) -> bytes:
        """The next datagram from the peer.

        Raises:
            ConnectionFailedError: ICE has been failed for 30 s, and has not been restarted.
        """
        return await self._receivers.wait(self._receive_now)

    def _receive_now(self) -> bytes:
        if not self._unread:
            self._check_usable()
            raise trio.WouldBlock
        self._unread_bytes -= len(self._unread[0])
        return self._unread.popleft()

    def _on_datagrams(self, datagrams: list[bytes], _generation: int) -> None:
        for datagram in datagrams:
            size = self._unread_bytes + len(datagram)
            if len(self._unread) < MAX_UNREAD and size <= MAX_UNREAD_BYTES:
                self._unread.append(datagram)
                self._unread_bytes = size
            else:
                self._transport.drops.add("reader-behind")
        self._receivers.notify()
        self._wakeups.run()

    # Ending

    @enable_ki_protection
    def close(self) -> None:
        """Close at once and for good. Statistics keep their final values."""
        self._transport.close()
        self._scope.cancel()
        self._unread.clear()
        self._held = HeldCandidates()
        self._on_change()
        self._home.closed = True

    async def aclose(self) -> None:
        """See any TURN allocations released, for 5 s at most, and then `close`."""
        try:
            with trio.move_on_after(LINGER_TIME):
                await self._transport.release()
        finally:
            self.close()

    def _check_open(self) -> None:
        if self._transport.state == "closed":
            raise ClosedError("the ICE agent is closed")

    def _check_usable(self) -> None:
        self._check_open()
        if self._transport.gave_up and not self._transport.agent.unanswered:
            raise ConnectionFailedError(self.failure_reason)

    def _on_change(self) -> None:
        for queue in self._changes, self._senders, self._receivers:
            queue.notify()
        self._wakeups.run()

    # Getters

    def _state(self) -> IceAgentState:
        return IceAgentState(
            ice_state=self.ice_state,
            gathering_state=self.gathering_state,
            generation=self._transport.generation,
        )

    def get_stats(self) -> IceStats:
        """A snapshot of the counters, candidates and pairs. After `close` it no longer changes."""
        return self._transport.stats()

    @property
    def role(self) -> IceRole:
        """Our role now, which a conflict with the peer may have changed."""
        return self._transport.role or self._first_role

    @property
    def local_credentials(self) -> IceCredentials:
        """What the peer must be given. `restart` changes them."""
        return self._credentials

    @property
    def failure_reason(self) -> str | None:
        """Why ICE has failed and what to try, or None if it has not."""
        return self._transport.failure_reason or self._transport.generation_failure

    @property
    def ice_state(self) -> IceState:
        """The state of the path, by W3C's names."""
        return self._transport.state

    @property
    def gathering_state(self) -> GatheringState:
        """Whether more local candidates may come in this generation."""
        return self._transport.gathering_state
