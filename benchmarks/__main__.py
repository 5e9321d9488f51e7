"""python -m benchmarks [NAME ...]. Run it on a machine that is doing nothing else."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from tests.support.stack import clean_environment

NAMES = (
    "chain",
    "durable",
    "inline",
    "rules",
    "startup",
    "scaling",
    "slots",
    "parked",
    "load",
    "fairness",
    "history",
    "costly",
    "lookups",
    "airline",
    "hook",
    "gateway",
    "archive",
    "inbox",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark {unknown.pop()!r}; known: {', '.join(NAMES)}")
    environment = clean_environment(LANGSMITH_TRACING="false")
    os.environ.clear()
    os.environ.update(environment)
    for name in sys.argv[1:] or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            benchmark.run(Path(folder))
