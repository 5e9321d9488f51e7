"""How large a pattern is once `regex` has written out its repeats, which nothing can interrupt.

It makes a copy for each repeat that is required and one for the rest, so even `+` doubles a group.
"""

import math
import re

ESCAPE = r"\\(?:[upPN]\{[^{}\\]*+\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<[\w$]++>|[\s\S])"
_INSIDE = r"(?>\\[\s\S]|\[:\^?[a-z]++:\]|[^\]\\])*+"
# To JavaScript, [] and [^] are whole. To Python they open a set, if a stray ] is there to end it.
SET = rf"\[\^?+(?>\](?=(?>\\[\s\S]|[^\[\]\\])*+\]))?+{_INSIDE}\]?"

_REPEAT = r"\+|\{(?P<times>[0-9]++)"
# By now the pattern is in Python's spelling, where a set may always begin with ].
_PIECE = re.compile(rf"{ESCAPE}|\[\^?+\]?+{_INSIDE}\]?|(?P<repeat>{_REPEAT})|[\s\S]")
_UNCLEAR = re.compile(r"\(\?#|\(\?[\w-]*[xfV]|\(\?[a-zA-Z-]*\)[+{]")
"""Comments and flags that change where a group or a set ends, or what a repeat applies to."""
_CALL = re.compile(r"\(\?([-+]?[0-9]|[R&]|P[>&])|\\g<")
"""A group that is called may be written out again."""


def written_out(pattern: str) -> float:
    """An upper estimate, in characters to match."""
    size = _at_worst(pattern) if _UNCLEAR.search(pattern) else _by_groups(pattern)
    return size * (1 + len(_CALL.findall(pattern)))


def _by_groups(pattern: str) -> float:
    groups, last = [0.0], 0.0
    for piece in _PIECE.finditer(pattern):
        if piece[0] == "(":
            groups.append(1)
            continue
        if piece["repeat"]:
            last *= float(piece["times"] or 1)
        elif piece[0] == ")" and groups[1:]:
            last = groups.pop()
        else:
            last = 6 if piece[0] in (r"\R", r"\X") else 1 + len(piece[0]) // 20
        groups[-1] += last
    return sum(groups)


def _at_worst(pattern: str) -> float:
    """As if each repeat of a group took in the whole pattern."""
    if re.search(r"(?<!\\)(?>\\\\)*+\{[0-9]*+[\s#]", pattern):  # A count may be spread over lines.
        return math.inf
    size, most = float(len(pattern)), 1.0
    for repeat in re.finditer(_REPEAT, pattern):
        copies, before = float(repeat["times"] or 1) + 1, pattern[repeat.start() - 1]
        if before == ")" or before.isspace():
            size *= copies
        else:
            most = max(most, copies)
    # Full case folding turns one set into a hundred alternatives.
    return size * most * (100 if re.search(r"\(\?[\w-]*[fV]", pattern) else 1)
