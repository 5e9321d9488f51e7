"""The report as one HTML page. Charts are placed in percentages, so their text never shrinks."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from signoff.channels.words import label, prose
from signoff.report import advice
from signoff.report import words as report_words
from signoff.report.findings import Finding, thresholds
from signoff.report.sketches import BANDS
from signoff.report.suggestions import Suggestion
from signoff.report.totals import ENDINGS, Report
from signoff.store.history import Filter

_MOST_COLUMNS = 92
_FEWEST_COLUMNS = 7


class Volume(NamedTuple):
    days_each: int
    columns: list[tuple[date, Counter[str]]]
    top: int
    """The height of the axis: a round, even number."""


def page(
    report: Report,
    wanted: Filter,
    findings: list[Finding],
    suggestions: list[Suggestion],
    min_count: int,
    now: datetime,
    *,
    framed: bool = True,
    excerpt: bool = False,
) -> str:
    """Unless `framed`, it is for another page to hold. An `excerpt` of history judges no rule."""
    templates = Environment(
        loader=PackageLoader("signoff.report", ""),
        autoescape=True,
        finalize=_spelled_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"n": "{:,}".format, "label": label}
    endings = [name for name in ENDINGS if report.total.endings[name]]
    return templates.get_template(f"{'report' if framed else 'sections'}.html.jinja").render(
        excerpt=excerpt,
        report=report,
        wanted=wanted,
        findings=findings,
        thresholds=thresholds(min_count),
        suggestions=suggestions,
        min_count=min_count,
        advice=advice,
        now=now,
        words=report_words,
        endings=endings,
        per_ending=lambda counts: [counts[name] for name in endings],
        volume=_volume(report.days) if report.days else None,
        bands=_bands(report.total.waits.bands),
        stack=_stack,
    )


def _spelled_out(value: object) -> object:
    """Applied to everything that the template prints, so that no name can be overlooked."""
    if isinstance(value, float):
        return f"{value:.5g}"
    return prose(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _stack(counts: Counter[str], whole: int) -> Iterator[tuple[str, float, float]]:
    """Each ending's start and length, in percent of `whole`."""
    start = 0.0
    for name in ENDINGS:
        if length := 100 * counts[name] / whole:
            yield name, start, length
            start += length


def _volume(days: Mapping[date, Counter[str]]) -> Volume:
    """Quiet days keep their place, and a long history is drawn in whole weeks."""
    last = max(days)
    span = max((last - min(days)).days + 1, _FEWEST_COLUMNS)
    first = last - timedelta(days=span - 1)
    each = 1 if span <= _MOST_COLUMNS else 7 * math.ceil(span / 7 / _MOST_COLUMNS)
    columns = [(first + timedelta(days=day), Counter[str]()) for day in range(0, span, each)]
    for day, counts in days.items():
        columns[(day - first).days // each][1].update(counts)
    tallest = max(counts.total() for _, counts in columns)
    step = max(2, 2 * 10 ** len(str(tallest)) // 100)
    return Volume(each, columns, step * math.ceil(tallest / step))


def _bands(counts: list[int]) -> list[tuple[str, int]]:
    """From the first band that holds an answer to the last."""
    names = list(BANDS)
    between = (f"{low} to {high}" for low, high in pairwise(names))
    bands = list(zip((f"under {names[0]}", *between, f"{names[-1]} or more"), counts, strict=True))
    used = [place for place, count in enumerate(counts) if count]
    return bands[used[0] : used[-1] + 1] if used else []
