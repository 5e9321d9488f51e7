"""What history can tell a policy in place of the sources and the run, and what it cannot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain

from ruamel.yaml.error import YAMLError

from signoff.policies.expressions import Broken, compile_expression, paths_in, sources_in
from signoff.policies.known import NOTHING, Known, Path
from signoff.policies.policy import Policy
from signoff.policies.scope import Scope
from signoff.policies.sources import parameters_of
from signoff.policies.texts import spec_in, text_of
from signoff.schemas.actions import Action
from signoff.schemas.config import Limit, Lookup, PolicySpec
from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import Cause, Evaluation, LookedUp
from signoff.simulate import stand_ins
from signoff.simulate.judgments import Judgment
from signoff.simulate.past_runs import PastRuns
from signoff.simulate.stand_ins import BROKE, HIDDEN, reads_masked
from signoff.simulate.supplied import action_as_run, without_fetching
from signoff.store import keys, versions
from signoff.store.decisions import Store

KEPT_MASKED = "it reads a looked-up value that is kept only masked"


def knows_more(policy: Policy) -> bool:
    """Whether it reads anything that the request does not hold."""
    return bool(policy.lookups or policy._readers_of_earlier[True])


@dataclass(frozen=True)
class Recalled:
    policy: Policy
    """With stand-ins, if any were needed."""
    known: Known
    gaps: Mapping[Path, str] = field(default_factory=dict)
    """What is unknown only in hindsight, as against a source that failed at the time."""
    uncounted: tuple[Limit, ...] = ()
    """Unchanged limits that cannot be filled again, so that only their record tells."""

    def felt_in(self, found: Evaluation | None) -> dict[Path, str]:
        """The gaps that made it ask."""
        if found is None or not self.gaps:
            return {}
        policy, sources = self.policy, sources_in(self.policy)
        codes = {
            "rules": [Cause.BROKEN.of(rule.name) for rule in policy.rules],
            "checks": [Cause.CHECK.of(check.name) for check in policy.checks.custom],
            "limits": [Cause.UNMEASURED.of(limit.name) for limit in policy.limits],
        }
        read: list[Path] = [
            ("lookups", name) for name in policy.lookups if Cause.LOOKUP.of(name) in found.causes
        ]
        for place, source in sources.items():
            index = next((step for step in place if isinstance(step, int)), 0)
            if place[0] in codes and codes[str(place[0])][index] in found.causes:
                read += paths_in(source)
        gaps = self.gaps.items()
        return {gap: why for gap, why in gaps if any(p[:2] == gap[: len(p)] for p in read)}


class _Change:
    """How a policy stands to the one that judged a decision. `then` is None if its text is gone."""

    def __init__(self, policy: Policy, then: PolicySpec | None) -> None:
        self.policy, self.then = policy, then or PolicySpec()
        self.sources = sources_in(policy)
        self.unfetched: dict[str, str] = {}
        """Why the stored value of a lookup will not do, by its name."""
        self.unchanged: set[str] = set()
        """The lookups that would be fetched for the same actions, and from the same place."""
        # A kept text has its secrets masked, so the new policy is compared in that form too.
        written = policy if then is policy else spec_in(text_of(policy))[1]
        for name, new in written.lookups.items():
            old = self.then.lookups.get(name)
            if then is None:
                self.unfetched[name] = "the text of the policy that judged it is not kept"
            elif old is None:
                self.unfetched[name] = "the policy that judged it had no such lookup"
            elif _source(old) != _source(new):
                self.unfetched[name] = "its source has changed since"
            elif moved := self._built_on(name) & self.unfetched.keys() & self.then.lookups.keys():
                self.unfetched[name] = f"it is built on {min(moved)!r}, whose source has changed"
            elif old.when == new.when and self.sees_the_same(new.when):
                self.unchanged.add(name)

    def _built_on(self, name: str) -> set[str]:
        lookup = self.policy.lookups[name]
        if lookup.get is None:
            return set(self.policy.lookups) if "lookups" in parameters_of(lookup) else set()
        holes = (s for place, s in self.sources.items() if place[:3] == ("lookups", name, "get"))
        return {one for hole in holes for one in self._lookups_read(hole)}

    def _lookups_read(self, source: str | None) -> set[str]:
        paths = [path for path in paths_in(source or "true") if path[0] == "lookups"]
        if ("lookups",) in paths:
            return {*self.policy.lookups, *self.then.lookups}
        return {str(path[1]) for path in paths}

    def sees_the_same(self, source: str | None) -> bool:
        return self._lookups_read(source) <= self.unchanged

    def result(self, place: Path, judgment: Judgment) -> str | None:
        """What the same expression gave at the time, if the policy of that time had it."""
        source, fired = self.sources[place], judgment.fired
        if place[0] == "lookups":
            fetched = "matched" if place[1] in judgment.lookups else "unmatched"
            return fetched if place[1] in self.unchanged else None
        if fired is None or not self.sees_the_same(source):
            return None
        if place[0] == "rules":
            rule = next((rule for rule in self.then.rules if rule.when == source), None)
            return fired.get(rule.name, "unmatched") if rule else None
        check = next((one for one in self.then.checks.custom if one.require == source), None)
        if place[0] == "checks" and check:
            return "unmatched" if check.name in judgment.failed else "matched"
        return None


def _source(lookup: Lookup) -> object:
    return lookup.get, lookup.call, lookup.headers


def _reads_run(source: str, action: Action) -> bool:
    program = compile_expression(source)
    concerned = program.names is None or action.name in program.names
    return concerned and any(path[0] == "earlier" for path in program.paths)


class Hindsight:
    """It only reads, and only from Redis."""

    def __init__(self, store: Store, policies: Mapping[str, Policy]) -> None:
        self._store, self._policies, self._runs = store, policies, PastRuns(store)
        self._change = lru_cache(maxsize=256)(self._read_change)
        self._copy = lru_cache(maxsize=256)(self._make_copy)

    @cached_property
    def key(self) -> bytes:
        """The workers' own, or none if they have never needed one."""
        return self._store.call("GET", keys.SECRET) or b""

    def recall(self, decision: Decision, judgment: Judgment) -> Recalled:
        policy = self._policies[decision.policy]
        known = replace(NOTHING, key=self.key) if policy._needs_key else NOTHING
        if not knows_more(policy) or (action := action_as_run(decision)) is None:
            return Recalled(policy, known)
        change = self._change(policy.name, judgment.fingerprint)
        values = {name: one.value for name, one in judgment.lookups.items() if not one.problem}
        usable = {name: values[name] for name in values.keys() - change.unfetched.keys()}
        replaced: dict[Path, str | None] = {}
        gaps: dict[Path, str] = {}
        reads_run = False
        for place, source in change.sources.items():
            if place[0] == "lookups" and place[2] == "get":
                continue
            masked, of_run = reads_masked(source, usable), _reads_run(source, action)
            if not (masked or of_run):
                continue
            if place[0] == "limits" and (masked or change.then is policy):
                limit = policy.limits[int(place[1])]
                if limit in change.then.limits and change.sees_the_same(source):
                    replaced[place[:2]] = None
                    continue
            if outcome := change.result(place, judgment):
                replaced[place] = stand_ins.recorded(source, outcome)
                if outcome == "broken":
                    known = known.lacking(BROKE, "it could not be evaluated at the time")
                continue
            reads_run |= of_run
            if masked:
                replaced[place], gaps[HIDDEN] = stand_ins.without_lookups(source), KEPT_MASKED
                known = known.lacking(HIDDEN, KEPT_MASKED)
        if reads_run:
            run = self._run(decision, action, judgment, change.then, values)
            known = known.having(earlier=run.earlier)
            if why := run.unknown.get(("earlier",)):
                known = known.lacking(("earlier",), why)

        asked = set()

        def answer(name: str) -> LookedUp:
            asked.add(name)
            if name in judgment.lookups and name not in change.unfetched:
                return judgment.lookups[name]
            why = change.unfetched.get(name, "its `when` did not hold at the time")
            gaps["lookups", name] = f"the lookup {name!r} was never fetched: {why}"
            return LookedUp(problem=gaps["lookups", name])

        copy = self._copy(policy.name, tuple(replaced.items())) if replaced else policy
        known = without_fetching(copy, decision, judgment.at, known, answer)
        for name, lookup in copy.lookups.items():  # One whose `when` ran into a gap is one too.
            felt = [gap for gap in gaps if gap in (p[:2] for p in paths_in(lookup.when or "true"))]
            if felt and name not in asked and known.failure(name):
                gaps["lookups", name] = gaps[felt[0]]
        dropped = (one for i, one in enumerate(policy.limits) if ("limits", i) in replaced)
        return Recalled(copy, known, gaps, tuple(dropped))

    def _run(
        self,
        decision: Decision,
        action: Action,
        judgment: Judgment,
        then: PolicySpec,
        lookups: Mapping[str, object],
    ) -> Known:
        """Of the histories that a race leaves possible, one that fits the old rules' results."""
        fired = judgment.fired
        witnesses = {
            rule.when: rule.name in fired
            for rule in then.rules
            if fired is not None and fired.get(rule.name) != "broken"
            if _reads_run(rule.when, action) and not reads_masked(rule.when, lookups)
        }

        def agrees(run: Known) -> bool:
            scope = Scope(decision.request, judgment.at, run.having(lookups=lookups)).about(action)
            try:
                return all(scope.holds(source) == held for source, held in witnesses.items())
            except Broken:
                return False

        possible: Iterator[Known] = self._runs.as_of(decision, judgment.at)
        likeliest = next(possible)
        return next(filter(agrees, chain([likeliest], possible)), likeliest)

    def _read_change(self, name: str, fingerprint: str | None) -> _Change:
        policy = self._policies[name]
        if fingerprint == policy.fingerprint:
            return _Change(policy, policy)
        text = fingerprint and versions.text_of(self._store, fingerprint)
        try:
            then = spec_in(text)[1] if text else None
            for source in sources_in(then).values() if then else ():
                compile_expression(source)
        except (ValueError, YAMLError):  # Such as a later version's.
            then = None
        return _Change(policy, then)

    def _make_copy(self, name: str, replaced: tuple[tuple[Path, str | None], ...]) -> Policy:
        return stand_ins.with_stand_ins(self._policies[name], dict(replaced))
