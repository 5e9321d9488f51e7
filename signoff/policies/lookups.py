"""Facts that Signoff fetches itself: getting them, keeping them, and telling if they changed."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any

from signoff.errors import InvalidRequest
from signoff.logs import log
from signoff.policies import addresses, sources
from signoff.policies.addresses import BadAddress
from signoff.policies.expressions import Broken
from signoff.policies.known import NOTHING, Known
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.policies.sources import NoAnswer
from signoff.schemas.actions import Action
from signoff.schemas.config import Lookup
from signoff.schemas.decision import Decision
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import LookedUp
from signoff.schemas.request import Request
from signoff.schemas.values import canonical, encode, lookup, plain, same


def look_up(
    policy: Policy, request: Request, action: Action, now: datetime, known: Known = NOTHING
) -> Known:
    """Fetch, in order, each lookup whose `when` holds. One that fails is left unknown."""
    found: dict[str, Any] = {}
    try:
        action = as_run(request.space, request._check(action))
    except InvalidRequest:  # The approve step fails it.
        return known
    known = replace(known.having(lookups=found), credentials=_credentials(policy))
    for name, spec in policy.lookups.items():
        scope = Scope(request, now, known).about(action)
        try:
            if spec.when is not None and not scope.holds(spec.when):
                continue
            if spec.get is None:
                found[name] = _call(spec, request, action, known)
            else:
                url = addresses.url_for(spec.get, scope.text)
                found[name] = sources.over_http(spec, url, addresses.headers_for(spec.headers))
        except (Broken, BadAddress, NoAnswer) as error:
            known = known.lacking(("lookups", name), f"the lookup {name!r} failed: {error}")
    return known


def _call(spec: Lookup, request: Request, action: Action, known: Known) -> Any:
    def lookups() -> Any:
        for path, why in known.unknown.items():
            if path[0] == "lookups":  # The function would take it for one that was not wanted.
                raise NoAnswer(why)
        return plain(known.lookups)

    parts = {"action": action, "snapshot": request.snapshot, "request": request}
    copies = {name: partial(part.model_copy, deep=True) for name, part in parts.items()}
    return sources.from_python(spec, {**copies, "lookups": lookups})


def _credentials(policy: Policy) -> dict[str, str]:
    """A variable in a header is always masked. One in a URL is if its own name says so."""
    found = {}
    for spec in policy.lookups.values():
        for name in addresses.variables_in(spec.get or ""):
            found[name] = addresses.setting(name)
        for name in addresses.variables_in(*spec.headers.values()):
            found[f"{name}_secret"] = addresses.setting(name)
    return found


def unset_variables(policy: Policy) -> list[str]:
    templates = (t for s in policy.lookups.values() for t in (s.get or "", *s.headers.values()))
    return [name for name in addresses.variables_in(*templates) if not addresses.setting(name)]


def kept(policy: Policy, decision: Decision, known: Known) -> dict[str, LookedUp]:
    """Masked as arguments are, so that an agent cannot hide one by calling its value a secret."""
    if not policy.lookups:
        return {}
    shown, entries = _masked(policy, decision, known.lookups, known.credentials), {}
    for name, spec in policy.lookups.items():
        if name in known.lookups:
            value = known.lookups[name]
            digests = {path: _digest(known, decision, value, path) for path in spec.critical}
            entries[name] = LookedUp(value=shown[name], critical=digests)
            for path in (path for path in spec.critical if value_at(value, path) is None):
                _warn_once(policy.name, f"lookups.{name}.{path}")
        elif why := known.failure(name):
            entries[name] = LookedUp(problem=why, critical=dict.fromkeys(spec.critical, ""))
    return entries


def masked_again(policy: Policy, decision: Decision) -> dict[str, LookedUp]:
    """What the decision keeps, under a policy that may mask more."""
    if set(policy.mask) <= set(decision.masked):
        return decision.lookups
    shown = _masked(
        policy, decision, {name: one.value for name, one in decision.lookups.items()}, {}
    )
    return {n: one.model_copy(update={"value": shown[n]}) for n, one in decision.lookups.items()}


def _masked(
    policy: Policy, decision: Decision, values: Mapping[str, Any], credentials: Mapping[str, str]
) -> dict[str, Any]:
    found, sent = (
        Action.model_construct(name="", arguments=dict(one)) for one in (values, credentials)
    )
    names = (*decision.masked, *policy.mask)
    mask = Mask(names, decision.request, decision.action, found, sent, unmask=decision.unmasked)
    shown = {}
    for name, value in values.items():
        alone = found.model_copy(update={"arguments": {name: value}})
        [shown[name]] = mask.action(alone).arguments.values()
    return shown


def value_at(value: Any, path: str) -> Any:
    """At a critical path. In a list, a number picks one item, and a name goes into each."""
    head, _, rest = path.partition(".")
    if isinstance(value, list):
        if not head.isdecimal():
            return [value_at(item, path) for item in value]
        item = value[int(head)] if int(head) < len(value) else None
        return value_at(item, rest) if rest else item
    if isinstance(value, dict) and rest and head in value:
        nested = value_at(value[head], rest)
        return [nested, value[path]] if path in value else nested
    return lookup(value, path)


@cache
def _warn_once(policy: str, path: str) -> None:
    log.warning("nothing is at a critical path; check its spelling", policy=policy, path=path)


def _digest(known: Known, decision: Decision, value: Any, path: str) -> str:
    """Keyed, or a short secret such as a PIN could be found from it by trying each."""
    content = encode([decision.id, path, canonical(value_at(value, path))])
    return hmac.new(known.key, content, "sha256").hexdigest()[:32]


def changed(decision: Decision, fresh: Mapping[str, LookedUp], known: Known) -> Iterator[str]:
    """The critical values, then or now, that differ. Those that failed either time are left out."""
    for name, then in decision.lookups.items():
        now = fresh.get(name)
        if then.problem or (now and now.problem):
            continue
        for path in then.critical | (now.critical if now else {}):
            if now is None:
                differs = True
            elif digest := then.critical.get(path):
                differs = digest != _digest(known, decision, known.lookups[name], path)
            else:  # It has become critical since. If it was masked, it cannot be the same.
                differs = not same(value_at(then.value, path), value_at(known.lookups[name], path))
            if differs:
                yield f"lookups.{name}.{path}"
