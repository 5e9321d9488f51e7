"""Stands in for the expressions that history cannot answer for: with the recorded result, or none.

The real steps then run on a copy of the policy. Each stand-in still spells out its original, since
governance also looks at what a rule reads.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from signoff.policies.cel import engine
from signoff.policies.cel.reads import reads
from signoff.policies.cel.strict import respell
from signoff.policies.known import Path
from signoff.policies.masking import MASKED
from signoff.policies.policy import Policy
from signoff.schemas.values import dumps

# No lookup is named like these, so only a stand-in runs into them.
HIDDEN: Path = ("lookups", "(masked)")
BROKE: Path = ("lookups", "(broken)")


def recorded(source: str, outcome: str) -> str:
    if outcome == "broken":
        return f'lookups["{BROKE[1]}"] || (false && ({source}\n))'
    return f"true || ({source}\n)" if outcome == "matched" else f"false && ({source}\n)"


def without_lookups(source: str) -> str:
    """It keeps only an answer that holds whatever they are, such as for another action's name."""
    return f'true ? ({source}\n) : lookups["{HIDDEN[1]}"]'


def reads_masked(source: str, lookups: Mapping[str, Any]) -> bool:
    return any(_meets_marker(lookups, path, whole) for path, whole in _reads(source))


@lru_cache(maxsize=4096)
def _reads(source: str) -> tuple[tuple[Path, bool], ...]:
    """Each path under `lookups`, and whether its value is read, which has() does not do."""
    tree = respell(engine.parse(source))
    optional = any(node.kind == "call" and node.name in ("_[?_]", "_?._") for node in tree.walk())
    return tuple(
        (path[1:], optional or not tested[-1])
        for path, tested in reads(tree)
        if path[0] == "lookups"
    )


def _meets_marker(value: Any, path: Path, whole: bool) -> bool:
    for step in path:
        if isinstance(value, str):
            return MASKED in value
        try:
            value = value[step]
        except (LookupError, TypeError):  # A key may be masked too.
            return isinstance(value, dict) and any(MASKED in key for key in value)
    return whole and MASKED in dumps(value)


def with_stand_ins(policy: Policy, stand_ins: Mapping[Path, str | None]) -> Policy:
    """They are given by place, as in `sources_in`. A limit's None leaves the limit out."""

    def changed(part: Any, *place: str | int, **keys: Path) -> Any:
        found = {key: stand_ins.get((*place, *rest)) for key, rest in keys.items()}
        return part.model_copy(update={key: text for key, text in found.items() if text})

    when = ("when",)
    custom = enumerate(policy.checks.custom)
    checks = tuple(changed(check, "checks", "custom", i, require=()) for i, check in custom)
    parts: dict[str, Any] = {
        "lookups": {n: changed(one, "lookups", n, when=when) for n, one in policy.lookups.items()},
        "rules": tuple(changed(one, "rules", i, when=when) for i, one in enumerate(policy.rules)),
        "checks": policy.checks.model_copy(update={"custom": checks}),
        "limits": tuple(
            changed(one, "limits", i, when=when, per=("per",))
            for i, one in enumerate(policy.limits)
            if ("limits", i) not in stand_ins
        ),
    }
    # Not `model_copy`, which would keep what the policy has cached about its own rules.
    return Policy.model_construct(**{k: getattr(policy, k) for k in Policy.model_fields} | parts)
