"""The gateway's life, from the start of the server to the end of either side."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from signoff.client.backend import connect
from signoff.client.guard import Guard
from signoff.errors import Unavailable
from signoff.integrations._adapter import Gate
from signoff.integrations.mcp.messages import Json
from signoff.integrations.mcp.reconnecting import Reconnecting
from signoff.integrations.mcp.relay import Relay
from signoff.integrations.mcp.stdio import Stdio
from signoff.integrations.mcp.transports import Transport
from signoff.integrations.mcp.upstream import Upstream
from signoff.logs import log

_GRACE = 5.0
_THREADS = 16


async def serve(
    transport: Transport, policy: str, fields: Json, hold: float, exit: Callable[[int], None]
) -> None:
    """Ends by calling `exit`, which must not wait for the thread that reads standard input."""
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, stopped.set)
    backend = Reconnecting(lambda: connect(None, None))
    client, server = Stdio(), Upstream()
    relay = Relay(client, server, Gate(Guard(backend, policy, None, fields), None, ()), hold)
    async with transport as (incoming, outgoing):
        loop.run_in_executor(None, _connect_early, backend)
        reading = asyncio.create_task(server.read(incoming, relay.from_server))
        writing = asyncio.create_task(server.write(outgoing))
        ends = [reading, writing, asyncio.create_task(stopped.wait())]
        client.listen(relay.from_client)
        await _first(client.gone.wait(), *ends)
        if died := reading.done() or writing.done():
            log.error("the MCP server has gone")
        relay.stop_holding("the MCP server has gone" if died else "the gateway is closing")
        await _first(relay.answered(), *ends, timeout=_GRACE)
        server.abandon()
        await _first(relay.settled(), timeout=_GRACE)
        await _first(client.flush(), timeout=_GRACE)
        # Closing an HTTP session has no time limit of its own.
        loop.call_later(2 * _GRACE, exit, int(died))
    exit(int(died))


def _connect_early(backend: Reconnecting) -> None:
    try:
        backend.current()
    except Unavailable as error:
        log.warning("tool calls will be refused for now", error=str(error))


async def _first(*waits: Awaitable[object], timeout: float | None = None) -> None:
    futures = map(asyncio.ensure_future, waits)
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
