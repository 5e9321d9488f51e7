"""A decision with one lookup from a source that answers at once, against the same with none.

`python -m benchmarks.lookups COMMIT` also runs the policy with none on that commit's workers and
client. Every ratio is to today's code with no lookup.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import job
from benchmarks.measuring import compare, subfolder
from tests.support.stack import ROOT, Process, Stack, clean_environment

BATCH, LONE, ROUNDS = 200, 40, 11
MOST = 1.5
WITH, WITHOUT = "one lookup", "no lookup"

# Nothing is approved unless what was paid is known, so a failed lookup cannot pass for a quick one.
_POLICY = """
policies:
  refunds:
    chooser: benchmarks.job:InstantModel
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: refund, when: 'action.name == "refund" && action.arguments.amount <= %s', tier: 1}
"""
PLAIN = _POLICY % "facts.paid"
LOOKING_UP = (
    _POLICY % "lookups.order.paid" + "    lookups: {order: {get: '%s/orders/{facts.ticket}'}}"
)

Json = dict[str, Any]
Timer = Callable[[list[list[Json]]], list[float]]


def _brought(number: int) -> Json:
    return job.request("refunds", number) | {"action": json.loads(job.REPLY)["action"]}


SHAPES = {"an instant model picks": partial(job.request, "refunds"), "no model": _brought}


def run(folder: Path, commit: str | None = None, rounds: int = ROUNDS) -> None:
    older = {f"{WITHOUT}, at {commit}": (_exported(commit, folder), PLAIN)} if commit else {}
    command = [sys.executable, "-m", "benchmarks.instant_source"]
    source = Process(command, folder, "source", clean_environment(PYTHONPATH=ROOT)).start()
    try:
        url = re.search(r"http://\S+", source.logged("serving").log)[0]
        sides = {WITH: (ROOT, LOOKING_UP % url), **older, WITHOUT: (ROOT, PLAIN)}
        for fsync in ("always", "everysec"):
            with ExitStack() as running:
                timers = {
                    name: _timer(running, subfolder(folder, f"{fsync}-{place}"), fsync, *side)
                    for place, (name, side) in enumerate(sides.items())
                }
                for shape, request in SHAPES.items():
                    _compare(f"{shape}, fsync {fsync}", timers, request, rounds)
    finally:
        source.kill()


def _exported(commit: str, folder: Path) -> Path:
    archive, tree = folder / "commit.tar", subfolder(folder, "commit")
    if subprocess.run(["git", "archive", "--output", archive, commit], cwd=ROOT).returncode:
        sys.exit(f"git cannot export {commit!r}; name a commit of this repository")
    subprocess.run(["tar", "-xf", archive], cwd=tree, check=True)
    return tree


def _timer(running: ExitStack, folder: Path, fsync: str, tree: Path, config: str) -> Timer:
    stack = running.enter_context(Stack(folder, config, slack=False, fsync=fsync, PYTHONPATH=tree))
    stack.worker("--concurrency", 16)
    command, pipe = [sys.executable, "-P", ROOT / "benchmarks/timed_client.py"], subprocess.PIPE
    client = running.enter_context(
        subprocess.Popen(command, cwd=folder, env=stack.env, stdin=pipe, stdout=pipe, text=True)
    )
    assert Path(client.stdout.readline().strip()).is_relative_to(tree), "another Signoff was run"

    def seconds(batches: list[list[Json]]) -> list[float]:
        print(json.dumps(batches), file=client.stdin, flush=True)
        reply = client.stdout.readline()
        assert reply, "the client stopped; its error is above"
        return json.loads(reply)

    return seconds


def _compare(
    what: str, timers: dict[str, Timer], request: Callable[[int], Json], rounds: int
) -> None:
    alone, together = [[request(n)] for n in range(LONE)], [[request(n) for n in range(BATCH)]]
    lone = {name: lambda t=t: 1000 * statistics.median(t(alone)) for name, t in timers.items()}
    times = compare(f"a lone decision's median latency, {what}", lone, " ms", rounds=rounds)
    ratio = statistics.median(a / b for a, b in zip(times[WITH], times[WITHOUT], strict=True))
    verdict = "missed" if ratio > MOST else "met"
    print(f"    the target of at most {MOST}x with a lookup is {verdict}")
    rates = {name: lambda t=t: BATCH / t(together)[0] for name, t in timers.items()}
    compare(f"decisions a second, {what}", rates, "/s", rounds=rounds, digits=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lookups", description=__doc__)
    parser.add_argument("commit", nargs="?", help="an earlier commit to compare with")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as made:
        run(Path(made), given.commit, given.rounds)
