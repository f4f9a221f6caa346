"""What waits on a `Driver`'s behalf: its tasks, and a graceful close.

The tasks all live in the connectivity scope: a nursery for the ICE transport's tasks, and within it
one for each session that holds the DTLS record loop and the media timers.
"""

from collections.abc import Callable
from functools import partial

import trio

from .._engine.session import PeerSession
from .._log import about, get_logger
from .._model.states import CONNECTION_CLOSED
from .._patience import in_time
from .driver import Driver
from .timekeeping import run_alarm

logger = get_logger("trio_rtc.session")


async def run_driver(driver: Driver) -> None:
    def live_session() -> PeerSession:
        if driver.connection.session.ending is not None:
            raise trio.WouldBlock
        return driver.connection.session

    async with trio.open_nursery() as nursery:
        with driver.ice.tasks.using(nursery):
            while True:
                await _run_session(driver, await driver.changes.wait(live_session))


async def _run_session(driver: Driver, session: PeerSession) -> None:
    def ended() -> None:
        if session.ending is None:
            raise trio.WouldBlock

    async with trio.open_nursery() as nursery:
        start = nursery.start_soon
        with about(driver.journal):
            start(run_alarm, driver.record_alarm, driver.record_turn, name="DTLS record loop")
            start(run_alarm, driver.media_alarm, driver.media_turn, name="media timers")
        await driver.changes.wait(ended)
        nursery.cancel_scope.cancel()


async def linger(driver: Driver) -> None:
    """Deliver what is queued, shut SCTP down, say goodbye and release the relays."""
    session, began = driver.connection.session, driver.now()
    abandoned = session.channels.abandoned

    def video_sent() -> None:
        if driver.holds_video_from(began):
            raise trio.WouldBlock

    driver.begin_closing()
    while _can_deliver(driver, session) and await _makes_progress(driver, session):
        pass
    await _wait_a_while(driver, video_sent)
    if not driver.closed:
        # close_notify must leave while the relay that carries it is still allocated.
        session.end(CONNECTION_CLOSED, driver.now())
        if lost := session.channels.abandoned - abandoned:
            logger.warning("closed before the peer had acknowledged %d messages", lost)
        driver.flush()
        with trio.move_on_after(driver.linger_time):
            await driver.ice.release()


def _can_deliver(driver: Driver, session: PeerSession) -> bool:
    # Only a restart mends failed ICE, and a closing connection no longer negotiates.
    return session.channels.ending is None and driver.ice.state != "failed"


async def _makes_progress(driver: Driver, session: PeerSession) -> bool:
    before = session.channels.progress

    def progressed() -> None:
        if _can_deliver(driver, session) and session.channels.progress == before:
            raise trio.WouldBlock

    return await _wait_a_while(driver, progressed)


async def _wait_a_while(driver: Driver, attempt: Callable[[], None]) -> bool:
    return await in_time(driver.linger_time, partial(driver.changes.wait, attempt))
