"""All that the report needs of a decision, in a form that SQL can store and add up.

The report reads nothing else, wherever a decision lies. It has names, codes, counts and two
digests, and no argument, fact or person.
"""

from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import msgspec

from signoff.report.evidence import Case
from signoff.report.rounds import BY_PEOPLE, Story, Telling
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode

VERSION = 2
"""Of a summary's meaning. One of any other version is passed over, and its record is read."""


class Summary(NamedTuple):
    """One decision, or several of one agent and one day with the same story, if it asked nobody."""

    id: str
    """The oldest's."""
    story: str
    agent: str
    first_at: int
    last_at: int
    """When they were submitted, in whole seconds since 1970."""
    decisions: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_written_tokens: int
    waits: str
    case_action: int | None
    case_run: int | None


def summary_of(decision: Decision, telling: Telling) -> Summary:
    story, action, at = telling.story, telling.action, int(decision.created_at.timestamp())
    case = Case.of(decision.request, action) if action and story.answer in BY_PEOPLE else None
    return Summary(
        decision.id,
        encode((VERSION, story)).decode(),
        decision.agent,
        at,
        at,
        1,
        decision.usage.input_tokens,
        decision.usage.output_tokens,
        telling.cache.read,
        telling.cache.written,
        " ".join(map(repr, telling.seconds)),
        case.action if case else None,
        case.run if case else None,
    )


@lru_cache(maxsize=4096)
def story_in(text: str) -> Story | None:
    """None if it is of another version, or damaged."""
    try:
        version, story = msgspec.json.decode(text)
        return msgspec.convert(story, Story) if version == VERSION else None
    except (ValueError, TypeError):
        return None


day_of = date.fromtimestamp
"""In the reader's time zone."""


def waits_in(texts: Iterable[str]) -> Iterator[Iterable[float]]:
    """For each timed round of one story, the seconds that it took in each decision."""
    return (map(float, column) for column in zip(*map(str.split, texts), strict=True))
