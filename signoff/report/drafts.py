"""Writes the rules that a suggestion offers, each as one line of YAML in printable ASCII.

A line survives any indentation, and no name that an agent chose can leave its quotes.
"""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from signoff.policies.expressions import compile_expression
from signoff.report.candidates import Subject
from signoff.report.versions import rule_in
from signoff.schemas.config import PolicySpec, Rule

SAMPLE = 0.05
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_NOT_TEXT = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


class Draft(NamedTuple):
    lines: list[str]
    replaces: str | None
    """The rule to take out. None if the lines are only added."""


def draft(subject: Subject, spec: PolicySpec | None, beside: Sequence[Subject]) -> Draft:
    """Approves the subject and nothing else. The rules that it names must be in `spec`.

    `beside` are all the offers that change the same rule, which can be replaced only once.
    """
    if asker := rule_in(spec, next(iter(subject.asked_by), None)):
        return Draft([_line(keys) for keys in _instead_of(asker, beside, spec)], asker.name)
    if shadow := rule_in(spec, subject.shadow):
        return Draft([_line(_keys(shadow, "shadow") | {"sample": SAMPLE})], shadow.name)
    return Draft([_line(_sampled(_free_name(subject, spec), _condition(subject, spec)))], None)


def _instead_of(
    asker: Rule, subjects: Sequence[Subject], spec: PolicySpec | None
) -> Iterator[dict[str, Any]]:
    card = {key: value for key, value in _keys(asker).items() if key in ("description", "channel")}
    names = compile_expression(asker.when).names
    if names is not None and names <= {one.action for one in subjects}:
        yield _sampled(asker.name, asker.when) | card
        return
    old, conditions = _enclosed(asker.when), [_enclosed(_condition(s, spec)) for s in subjects]
    yield _keys(asker) | {"when": " && !".join([old, *conditions])}
    for subject, condition in zip(subjects, conditions, strict=True):
        yield _sampled(_free_name(subject, spec), f"{old} && {condition}") | card


def _sampled(name: str, when: str) -> dict[str, Any]:
    return {"name": name, "when": when, "tier": 1, "sample": SAMPLE}


def _keys(rule: Rule, *without: str) -> dict[str, Any]:
    return rule.model_dump(exclude_defaults=True, exclude=set(without))


def _condition(subject: Subject, spec: PolicySpec | None) -> str:
    shadow = rule_in(spec, subject.shadow)
    return shadow.when if shadow else f"action.name == {_quoted(subject.action or '')}"


def _enclosed(source: str) -> str:
    return f"({source}\n)" if "//" in source else f"({source.strip()})"  # It may end in a comment.


def name_for(subject: Subject) -> str:
    parts = [*subject.asked_by, subject.shadow or subject.action or ""]
    exact = "-".join(["sampled", *parts])
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", exact)[:80]
    return name if name == exact else f"{name.rstrip('-')}-{sha256(exact.encode()).hexdigest()[:6]}"


def _free_name(subject: Subject, spec: PolicySpec | None) -> str:
    name, number = name_for(subject), 1
    while rule_in(spec, name):
        number += 1
        name = f"{name_for(subject)}-{number}"
    return name


def _line(keys: dict[str, Any]) -> str:
    return f"- {_yaml(keys)}"


def _yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return str(value).lower()
    if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    if value.isascii() and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return _quoted(value)


def _quoted(text: str) -> str:
    """CEL and YAML read these escapes alike."""

    def escaped(found: re.Match[str]) -> str:
        if found[0] in '"\\':
            return "\\" + found[0]
        return f"\\u{code:04x}" if (code := ord(found[0])) < 0x10000 else f"\\U{code:08x}"

    return '"' + re.sub(r'["\\]|[^ -~]', escaped, text) + '"'
