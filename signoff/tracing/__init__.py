"""One trace for each decision. Its record keeps the `traceparent`, so any process can add to it.

`context` says which span is the parent, `spans` what is recorded, and `export` where it goes.
"""

from signoff.tracing.context import called, parent
from signoff.tracing.export import flush, keep_quiet, start
from signoff.tracing.spans import model_call, saved, stage, submission

__all__ = [
    "called",
    "flush",
    "keep_quiet",
    "model_call",
    "parent",
    "saved",
    "stage",
    "start",
    "submission",
]
