"""How text reads, the same in every channel, with nothing hidden in it. It does no masking."""

from signoff.channels.words.characters import fits_a_text_box, visible
from signoff.channels.words.decisions import (
    FLOW_NOTE,
    dated,
    edited,
    headline,
    quorum,
    summary,
    tier,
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
    "as_json",
    "dated",
    "edited",
    "fits_a_text_box",
    "headline",
    "inside",
    "label",
    "literal",
    "path",
    "prose",
    "quorum",
    "summary",
    "tier",
    "title",
    "visible",
]
