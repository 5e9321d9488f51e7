"""Interleaved runs, reported as medians with their range."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.support.stack import Process


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def spread(values: Sequence[float], unit: str = "", digits: int = 1) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f}{unit} ({low:,.{digits}f} to {high:,.{digits}f})"


def compare(
    what: str, sides: dict[str, Callable[[], float]], unit: str, *, rounds: int = 5, digits: int = 1
) -> dict[str, list[float]]:
    """Run the sides in turn, after one round of warming up. Ratios are taken within each round."""
    results: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds + 1):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            value = sides[name]()
            results[name] += [value] if number else []
    *_, baseline = sides
    print(f"  {what}")
    for name, values in results.items():
        ratios = [ours / theirs for ours, theirs in zip(values, results[baseline], strict=True)]
        ratio = "" if name == baseline else f", {spread(ratios, 'x', 2)}"
        print(f"    {name}: {spread(values, unit, digits)}{ratio}", flush=True)
    return results


def megabytes(process: Process, what: str) -> float:
    """`what` is VmRSS for now, and VmHWM for the peak."""
    state = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(rf"{what}:\s*(\d+)", state)[1]) * 1024 / 1e6


def subfolder(folder: Path, name: object) -> Path:
    (made := folder / str(name)).mkdir()
    return made
