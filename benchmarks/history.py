"""Export, verify, replay and report over 100,000 decisions, against 10,000."""

import re
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measuring import subfolder
from tests.support import history
from tests.support.stack import SIGNOFF, Stack

KEY = "a key for the benchmark"
COMMANDS = (
    "audit export --output trail.jsonl",
    "audit verify",
    "audit verify trail.jsonl",
    "policy replay --config looser.yaml",
    "report --html report.html",
)


def _seed(url: str, config: Path, count: int, seed: int) -> None:
    history.seed(url, config, count, audit_key=KEY, seed=seed, notified=True)


def fill(stack: Stack, size: int) -> None:
    """With ended decisions of the last 30 days, and a looser configuration to replay them under."""
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(_seed, stack.url, stack.config_file, size // 2), (1, 2)))
    (stack.folder / "looser.yaml").write_text(history.CONFIG.replace("> 100'", "> 200'"))


def run(folder: Path) -> None:
    for size in (10_000, 100_000):
        where = subfolder(folder, size)
        with Stack(where, history.CONFIG, slack=False, SIGNOFF_AUDIT_KEY=KEY) as stack:
            fill(stack, size)
            stack.redis.config_set("slowlog-log-slower-than", 1000)
            stack.redis.slowlog_reset()
            print(f"  {size:,} decisions")
            for command in COMMANDS:
                seconds, megabytes = measure(stack, command)
                print(f"    {command}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
            slowest = max((entry["duration"] for entry in stack.redis.slowlog_get(128)), default=0)
            print(f"    the slowest Redis command: {max(slowest, 1000) / 1000:.0f} ms or less")


def measure(stack: Stack, command: str) -> tuple[float, float]:
    """The seconds that a whole command takes, and its peak memory in megabytes."""
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    arguments = [*SIGNOFF, *command.split()]
    with subprocess.Popen(
        arguments, cwd=stack.folder, env=stack.env, stdout=quiet, stderr=quiet
    ) as child:
        # Not ru_maxrss, which a child inherits from its parent.
        status, peak = Path(f"/proc/{child.pid}/status"), 0
        while child.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
                peak = int(found[1]) * 1024
            time.sleep(0.01)
    assert child.returncode == 0, command
    return time.perf_counter() - started, peak / 1e6
