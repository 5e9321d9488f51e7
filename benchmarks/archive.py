"""Search, list and report on both databases, what stays in Redis, and what archiving costs.

python -m benchmarks.archive [history] [bytes] [rate] [--small N] [--large N] [--database NAME]

history: `--small` decisions are made by the real steps, and a real worker archives those same
decisions into each database. They are then multiplied up to `--large`: see `archive_copies`.
"""

import argparse
import os
import shlex
import shutil
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from benchmarks import job
from benchmarks.archive_copies import multiply
from benchmarks.history import KEY, fill, measure
from benchmarks.measuring import compare, spread, subfolder, timed
from signoff.audit.search import Query, search
from signoff.schemas.decision import Status
from signoff.store import keys
from signoff.store.decisions import Store
from tests.support import history
from tests.support.postgres import Postgres
from tests.support.stack import Process, Stack, clean_environment
from tests.support.waiting import until

PARTS = ("history", "bytes", "rate")
DATABASES = ("sqlite", "postgresql")
PAGE, QUERY_RUNS, COMMAND_RUNS = 50, 9, 3
IN_FLIGHT, WARM_UP, TURN = 200, 2, 4
SEARCHES: dict[str, dict[str, Any]] = {
    "a rare word": {"text": "A-17"},
    "a common word": {"text": "resolve"},
    "a word and filters": {"text": "resolve", "action": "credit", "approver": "ann"},
    "filters": {"agent": "agent-7", "status": Status.EXPIRED},
    "filters that nothing meets": {"policy": "deploys", "approver": "ann"},
}
# These read every decision whole, so a filter keeps them to the newest 1/15 of the real ones.
READERS = (
    "audit export --since 2d --output trail.jsonl",
    "audit verify --since 2d",
    "policy replay --since 2d --config looser.yaml",
)
BRIEF = job.CONFIG.replace("  instant:\n", "  instant:\n    claim_within: 1s\n")


class Bench:
    """Starts stacks, and PostgreSQL when one needs it. It has its default settings, with fsync."""

    def __init__(self, folder: Path, running: ExitStack) -> None:
        self._folder, self._running, self._numbers = folder, running, count()
        self._postgres: Postgres | None = None

    def stack(self, config: str, database: str | None = None) -> Stack:
        folder, url = subfolder(self._folder, next(self._numbers)), None
        if database == "sqlite":
            url = f"sqlite:///{folder}/archive.db"
        elif database:
            self._postgres = self._postgres or self._running.enter_context(Postgres(fsync=True))
            url = self._postgres.database()
        settings = {"SIGNOFF_DATABASE_URL": url, "SIGNOFF_ARCHIVE_AFTER": url and "1ms"}
        made = Stack(folder, config, slack=False, SIGNOFF_AUDIT_KEY=KEY, **settings)
        return self._running.enter_context(made)


def run(
    folder: Path,
    parts: Sequence[str] = PARTS,
    databases: Sequence[str] = DATABASES,
    small: int = 100_000,
    large: int = 1_000_000,
) -> None:
    work: dict[str, Callable[[Bench], None]] = {
        "history": lambda bench: _history(bench, databases, small, large),
        "bytes": lambda bench: _bytes(bench, databases[0], min(small, 2000)),
        "rate": lambda bench: _rate(bench, databases),
    }
    for part in parts:
        with ExitStack() as running:
            seconds = timed(partial(work[part], Bench(subfolder(folder, part), running)))
        shutil.rmtree(folder / part)
        print(f"  ({part} took {seconds:.0f} s)", flush=True)


def _history(bench: Bench, databases: Sequence[str], small: int, large: int) -> None:
    plain = bench.stack(history.CONFIG)
    fill(plain, small)
    stacks = {name: bench.stack(history.CONFIG, name) for name in databases}
    with ThreadPoolExecutor() as pool:
        took = list(pool.map(partial(_archive_a_copy, plain), stacks.values()))
    print(f"  archiving {small:,}: " + _each(stacks, took), flush=True)

    expected = plain.cli("report", "--json").rows
    assert all(stack.cli("report", "--json").rows == expected for stack in stacks.values())
    sides = {**stacks, "Redis": plain}
    runs = [
        {name: measure(stack, "report")[0] for name, stack in sides.items()}
        for _ in range(COMMAND_RUNS)
    ]
    print(f"  report on {small:,}, whose output is the same on each")
    for name in sides:
        ratio = f", {spread([one['Redis'] / one[name] for one in runs], 'x')} faster"
        seconds = spread([one[name] for one in runs], " s", 2)
        print(f"    {name}: {seconds}{'' if name == 'Redis' else ratio}", flush=True)
    plain.redis.flushall()

    before = {name: _pages(stack, f"{name}, {small:,}") for name, stack in stacks.items()}
    times = max(2, round(large / small))
    urls = [stack.env["SIGNOFF_DATABASE_URL"] for stack in stacks.values()]
    with ProcessPoolExecutor() as processes:
        took = list(processes.map(partial(multiply, times=times), urls))
    print(f"  multiplying to {times * small:,}: " + _each(stacks, took), flush=True)
    for name, stack in stacks.items():
        _pages(stack, f"{name}, {times * small:,}", before[name])
        shutil.copy(plain.folder / "looser.yaml", stack.folder)
        [newest] = stack.cli("list", "--limit", 1, "--json").rows
        for command in ("report --html report.html", f"show {newest['id']}", *READERS):
            seconds, megabytes = measure(stack, command)
            print(f"    {command}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def _each(stacks: dict[str, Stack], seconds: Sequence[float]) -> str:
    pairs = zip(stacks, seconds, strict=True)
    return ", ".join(f"{name} {took:.0f} s" for name, took in pairs) + ", side by side"


def _archive_a_copy(source: Stack, stack: Stack) -> float:
    source.redis.config_set("repl-diskless-sync-delay", 0)
    stack.redis.replicaof("127.0.0.1", source.redis_server.port)
    until(lambda: stack.redis.info("replication")["master_link_status"] == "up", timeout=300)
    stack.redis.replicaof("NO", "ONE")
    worker = stack.worker()
    seconds = timed(partial(_drain, stack))
    _stop(worker)
    return seconds


def _drain(stack: Stack) -> None:
    until(lambda: not stack.redis.zcard(keys.ALL), timeout=1200, what="Redis to be emptied")


def _stop(worker: Process) -> None:
    worker.popen.terminate()
    worker.popen.wait()


def _pages(stack: Stack, title: str, before: dict[str, float] | None = None) -> dict[str, float]:
    """Prints the medians, and gives each query's."""
    print(f"  {title}: a page of {PAGE}, as the query alone and as the whole command")
    medians = {}
    with closing(Store(stack.url, database_url=stack.env["SIGNOFF_DATABASE_URL"])) as store:
        for name, query, command in _listings(store):
            found = len(list(islice(query(), PAGE)))
            alone = [timed(lambda q=query: list(islice(q(), PAGE))) for _ in range(QUERY_RUNS)]
            medians[name] = statistics.median(alone)
            whole, peaks = zip(*(measure(stack, command) for _ in range(COMMAND_RUNS)), strict=True)
            growth = f" ({medians[name] / before[name]:.1f}x)" if before else ""
            print(
                f"    {name}, {found} found: {1000 * medians[name]:.1f} ms{growth}; "
                f"{statistics.median(whole):.2f} s, {max(peaks):.0f} MB",
                flush=True,
            )
    return medians


def _listings(store: Store) -> Iterator[tuple[str, Callable[[], Iterator[Any]], str]]:
    for name, asked in SEARCHES.items():
        flags = (value if key == "text" else f"--{key}={value}" for key, value in asked.items())
        query = partial(search, store, Query(**asked), page=PAGE + 1)
        yield f"search for {name}", query, f"audit search {shlex.join(flags)}"
    yield "list", partial(store.newest, keys.ALL), "list"


def _bytes(bench: Bench, database: str, size: int) -> None:
    """By MEMORY USAGE of every key, before and after more decisions are made and archived."""
    stack = bench.stack(BRIEF, database)
    stack.worker()
    numbers = count()

    def used_after(decisions: int, extra: Callable[[int], dict[str, str]]) -> int:
        for number in islice(numbers, decisions):
            stack.client.submit(job.request("instant") | extra(number))
        _drain(stack)
        names = stack.redis.scan_iter(count=1000)
        return sum(stack.redis.memory_usage(name, samples=0) or 0 for name in names)

    kinds: dict[str, Callable[[int], dict[str, str]]] = {
        "plain": lambda _: {},
        "with a key": lambda number: {"key": f"key-{number}"},
        "in a run of 20": lambda number: {"run": f"run-{number // 20}"},
        "with a key, and a run of its own": lambda n: {"key": f"key-{n}", "run": f"alone-{n}"},
    }
    print(f"  bytes that an archived decision leaves in Redis, over {size:,} of each kind")
    before = used_after(20, kinds["plain"])
    for name, extra in kinds.items():
        after = used_after(size, extra)
        print(f"    {name}: {(after - before) / size:.0f}", flush=True)
        before = after


def _rate(bench: Bench, databases: Sequence[str]) -> None:
    """An approval is due after a second, so archiving is under way when the timing starts."""
    stacks = {name: bench.stack(BRIEF, name) for name in databases}
    stacks["no archive"] = bench.stack(BRIEF)
    kept_up: dict[str, list[float]] = {name: [] for name in databases}
    for stack in stacks.values():
        stack.worker("--concurrency", 16)

    def turn(name: str) -> float:
        stack, flood = stacks[name], _flood(stacks[name])
        _for(WARM_UP, flood)
        held = stack.redis.zcard(keys.ALL)
        done, seconds = _for(TURN, flood)
        if name in kept_up:
            kept_up[name].append(100 * (1 - (stack.redis.zcard(keys.ALL) - held) / done))
            _drain(stack)  # Or it would go on in another side's turn.
        else:
            until(lambda: stack.redis.zcard(keys.ALL) == stack.redis.zcard(keys.ENDED))
        return done / seconds

    sides = {name: partial(turn, name) for name in stacks}
    compare("decisions a second through one worker", sides, "/s", rounds=4, digits=0)
    for name, shares in kept_up.items():
        print(f"    {name} archived, for each 100 made while timed: {spread(shares[1:], '', 0)}")


def _flood(stack: Stack) -> Iterator[None]:
    waiting: deque[str] = deque()
    for number in count():
        waiting.append(stack.client.submit(job.request("instant", number)).id)
        if len(waiting) > IN_FLIGHT:
            assert stack.client.wait(waiting.popleft()).approved
            yield


def _for(seconds: float, flood: Iterator[None]) -> tuple[int, float]:
    started, done = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        next(flood)
        done += 1
    return done, spent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--small", type=int, default=100_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--database", action="append", choices=DATABASES)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()!r}; known: {', '.join(PARTS)}")
    environment = clean_environment()
    os.environ.clear()
    os.environ.update(environment)
    with tempfile.TemporaryDirectory() as scratch:
        databases = given.database or DATABASES
        run(Path(scratch), given.parts or PARTS, databases, given.small, given.large)
