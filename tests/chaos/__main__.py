"""Put decisions through real processes while things break, and check that the promises held."""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from tests.chaos.cases import FAILOVER_FAULTS
from tests.chaos.faults import KINDS
from tests.chaos.flaws import FLAWS, copy_with
from tests.chaos.run import FEWEST, run

_MOST_SHOWN = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--decisions", type=int, default=200, help=f"at least {FEWEST}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--replicas",
        type=int,
        choices=[0, 1],
        help="add two replicas, sentinels and failovers, with this ?replicas= in the URL; "
        "0 shows that the suite can fail",
    )
    parser.add_argument(
        "--flaw",
        choices=FLAWS,
        help="run a copy of Signoff that has it, to show that the suite can fail",
    )
    parser.add_argument(
        "--without-version-check",
        action="store_const",
        dest="flaw",
        const="no-version-check",
        help="the same as --flaw no-version-check",
    )
    options = parser.parse_args()
    if options.decisions < FEWEST:
        parser.error(f"--decisions must be at least {FEWEST}, to have room for every fault")

    print(f"{options.decisions:,} decisions, seed {options.seed}", flush=True)
    folder, started = Path(tempfile.mkdtemp(prefix="signoff-chaos-")), time.monotonic()
    # Among thousands, some step is lost four times running, and each loss can take 25 s.
    given = {"patience": 20} if options.replicas == 0 else {"patience": 180}
    if options.flaw:
        given = {"code": copy_with(options.flaw, folder), "patience": 45}
    result = run(folder, options.decisions, options.seed, replicas=options.replicas, **given)

    kinds = KINDS if options.replicas is None else (*FAILOVER_FAULTS, *KINDS)
    _table("Faults injected", {kind: result.faults[kind] for kind in kinds})
    _table("Endings", dict(result.endings.most_common()))
    _table("Grants", {"uses": result.grant_uses})
    _table("Where they lie", dict(result.places))
    mended = {"jobs run again": result.recoveries, "unacknowledged cards": result.mended_cards}
    _table("Mended", mended)
    print(f"\nVerdict after {time.monotonic() - started:.0f} s: ", end="")
    if result.violations:
        print(f"{len(result.violations):,} violations. The logs are in {folder}")
        print(*(f"  {violation}" for violation in result.violations[:_MOST_SHOWN]), sep="\n")
        return 1
    print("no violations.")
    shutil.rmtree(folder)
    return 0


def _table(title, counts):
    print(f"\n{title}", *(f"  {count:>6,}  {name}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    raise SystemExit(main())
