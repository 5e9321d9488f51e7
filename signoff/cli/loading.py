"""Imports for Signoff's own processes. A library must leave its host's collector alone."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def for_good() -> Iterator[None]:
    """What is loaded inside stays to the end, so the garbage collector never looks at it.

    Its walks, while modules load and again at exit, are about a quarter of a short command.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
