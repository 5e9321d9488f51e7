"""What `signoff mcp` adds to a call, and its memory while 200 calls wait for a person.

The server is a real one, on the `mcp` package. What the gateway adds is a call through it, less
the same call made directly. That is set against a guarded Python function that does nothing.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.measuring import compare, megabytes, spread, timed
from signoff import Client
from signoff.channels.desk import Desk
from signoff.machine import answers
from signoff.store import keys
from signoff.store.decisions import Store
from tests.support.mcp_wire import NEW_ERA, Wire
from tests.support.stack import ROOT, SIGNOFF, Stack
from tests.support.waiting import until

CALLS, ROUNDS, WAITING = 20, 11, 200
MOST_ADDED, MOST_MEGABYTES = 1.5, 120
THROUGH, DIRECT, GUARDED = "through the gateway", "straight to the server", "a guarded function"
SERVER = [sys.executable, ROOT / "tests/support/mcp_shop.py"]
GATEWAY = [*SIGNOFF, "mcp", "--policy", "shop", "--hold", "10m", "--", *SERVER]
ERAS = {"2025-11-25": {}, "2026-07-28": NEW_ERA}
CONFIG = """
roles: {owners: [ann]}
policies:
  shop:
    default_tier: 3
    approval: {role: owners}
    rules: [{name: reads, when: 'action.name == "look"', tier: 1}]
"""


def run(folder: Path) -> None:
    with Stack(folder, CONFIG, slack=False) as stack:
        stack.start()
        ways = {"on Redis": (stack.url, ""), "over HTTP": (stack.http, stack.token("mcp", "shop"))}
        for way, (url, token) in ways.items():
            env = stack.env | {"SIGNOFF_URL": url, "SIGNOFF_TOKEN": token}
            for era, meta in ERAS.items():
                with ExitStack() as running:
                    client = running.enter_context(Client(url, token))
                    gateway = _connect(running, Wire(GATEWAY, folder, "gateway", env), era)
                    direct = _connect(running, Wire(SERVER, folder, "server", env), era)
                    _latency(f"{way}, protocol {era}", client, gateway, direct, meta)
                    _hold(stack, gateway, meta)


def _connect(running: ExitStack, wire: Wire, era: str) -> Wire:
    running.enter_context(wire)
    if not ERAS[era]:
        about = {"name": "benchmark", "version": "1"}
        wire.ask("initialize", protocolVersion=era, capabilities={}, clientInfo=about)
        wire.send(method="notifications/initialized")
    wire.ask("tools/list", _meta=ERAS[era])
    return wire


def _latency(what: str, client: Client, gateway: Wire, direct: Wire, meta: dict) -> None:
    @client.guard("shop", agent="mcp")
    def look(item: str = "", die: bool = False) -> str:
        """Look at an item."""
        return item

    def call(wire: Wire) -> None:
        result = wire.result(wire.call("look", {"item": "tea"}, _meta=meta))
        assert result["structuredContent"] == {"result": "saw tea"}, result

    def median(work: Callable[[], object]) -> float:
        return 1000 * statistics.median(timed(work) for _ in range(CALLS))

    sides = {
        THROUGH: partial(median, partial(call, gateway)),
        DIRECT: partial(median, partial(call, direct)),
        GUARDED: partial(median, partial(look, "tea")),
    }
    times = compare(f"an allowed call's median time, {what}", sides, " ms", rounds=ROUNDS)
    added = [(a - b) / c for a, b, c in zip(*times.values(), strict=True)]
    verdict = _verdict(statistics.median(added) <= MOST_ADDED)
    print(f"    it adds {spread(added, 'x', 2)} a guarded call; at most {MOST_ADDED}x is {verdict}")


def _hold(stack: Stack, gateway: Wire, meta: dict) -> None:
    index = keys.status("waiting")
    calls = [gateway.call("pay", {"amount": n, "region": "eu"}, _meta=meta) for n in range(WAITING)]
    until(lambda: stack.redis.zcard(index) == WAITING, timeout=120)
    meanwhile = timed(lambda: gateway.result(gateway.call("look", {}, _meta=meta)))
    with closing(Store(stack.url)) as store:
        desk = Desk(store, None)
        for decision_id in store.ids(index, None, WAITING):
            desk.answer(decision_id, answers.approve, name="ann", via="cli")
    for number, call in enumerate(calls):
        assert gateway.result(call)["structuredContent"] == {"result": f"paid {number}.0 in eu"}
    peak = megabytes(gateway, "VmHWM")
    print(
        f"    {WAITING} calls waited and then ran; an allowed one took {1000 * meanwhile:.0f} ms"
        f" meanwhile\n    its peak was {peak:.0f} MB; under {MOST_MEGABYTES} MB is "
        f"{_verdict(peak < MOST_MEGABYTES)}",
        flush=True,
    )


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        run(Path(made))
