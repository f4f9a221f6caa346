"""The conditions that a peer connection's ``wait_*`` calls wait for.

Each is an attempt for a `WaitQueue`: it returns, raises, or raises ``trio.WouldBlock``.
"""

from collections.abc import Callable

import trio

from .._model.signalling import SessionDescription
from .._model.states import CONNECTION_CLOSED
from .._runtime.driver import Driver
from .._runtime.errors import ConnectionFailedError, error_for


def check_open(driver: Driver) -> None:
    if driver.closing:
        raise error_for(CONNECTION_CLOSED)


def awaited_restart(driver: Driver) -> Callable[[], bool]:
    """For a call made now: whether the generation that it means has yet to begin.

    A later ``restart_ice()`` must not hold the call up. The restart needs a new offer, which may
    have to wait for the very exchange that the caller is trying to finish.
    """
    agent = driver.ice.agent
    asked, before = agent.restart_asked, agent.local
    return lambda: asked and agent.restart_asked and agent.local is before


def gathered(driver: Driver, restart_due: Callable[[], bool]) -> SessionDescription:
    check_open(driver)
    complete = driver.ice.gathering_state == "complete" and not restart_due()
    if complete and (description := driver.connection.negotiator.local_description) is not None:
        return description
    raise trio.WouldBlock


def needs_offer(driver: Driver) -> None:
    check_open(driver)
    if not driver.connection.negotiator.negotiation_needed:
        raise trio.WouldBlock


def connected(driver: Driver) -> None:
    check_open(driver)
    session, negotiator, ice = driver.connection.session, driver.connection.negotiator, driver.ice
    if negotiator.restart_pending and (session.ending is None or session.ending.kind != "failed"):
        raise trio.WouldBlock  # even if the old peer has closed, a new one may answer
    if session.ending is not None:
        raise error_for(session.ending)
    # An answer that stops the last section has no new path to wait for.
    path_settled = ice.generation_working or negotiator.plan.all_rejected
    if path_settled and ice.state in ("connected", "completed") and session.connected:
        return
    if reason := ice.generation_failure or ice.failure_reason:
        raise ConnectionFailedError(reason)
    if negotiator.plan.all_rejected:
        raise ConnectionFailedError(
            "the answer rejected every section: check that both sides have a codec in common"
        )
    raise trio.WouldBlock
