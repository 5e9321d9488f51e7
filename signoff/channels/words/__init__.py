"""How a decision reads, the same in every channel: masked, and with nothing hidden in the text.

A channel draws what it gets from here, and decides nothing about a value's wording.
"""

from signoff.channels.words.changes import last_change
from signoff.channels.words.characters import fits_a_text_box, visible
from signoff.channels.words.decisions import (
    FLOW_NOTE,
    TIERS,
    dated,
    description,
    execution,
    is_flow,
    passed_checks,
    purpose,
    quorum,
    risks,
    tier,
    warnings,
)
from signoff.channels.words.values import (
    CONTINUED,
    GUTTER,
    MAX_PATH,
    as_json,
    inside,
    label,
    literal,
    path,
    prose,
    title,
)

__all__ = [
    "CONTINUED",
    "FLOW_NOTE",
    "GUTTER",
    "MAX_PATH",
    "TIERS",
    "as_json",
    "dated",
    "description",
    "execution",
    "fits_a_text_box",
    "inside",
    "is_flow",
    "label",
    "last_change",
    "literal",
    "passed_checks",
    "path",
    "prose",
    "purpose",
    "quorum",
    "risks",
    "tier",
    "title",
    "visible",
    "warnings",
]
