"""Finds decisions, newest first, by their masked text and by what became of them.

`Query.admits` alone says what is found. Sifting Redis and the archive's index only save it work:
each may offer a decision too many, and never one too few.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import combinations
from typing import TYPE_CHECKING

from signoff.audit.search_text import matches, parts_of, terms_for, terms_in, text_of
from signoff.errors import InvalidRequest
from signoff.machine.edges import id_prefix
from signoff.policies.masking import Mask
from signoff.policies.names import spelling
from signoff.policies.people import admits_unnamed, every_name, roles_in
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Requirements
from signoff.schemas.record import Record
from signoff.schemas.values import encode
from signoff.store import glances, keys
from signoff.store.archive.access import archive_of
from signoff.store.batches import batches
from signoff.store.decisions import Store
from signoff.store.glances import Glance
from signoff.store.history import Stored

if TYPE_CHECKING:
    from sqlalchemy import Connection

LONGEST_TEXT = 1000
_MOST_TERMS = 32
_MOST_NAMED = 20
_SIFTED_AT_ONCE = 500
_LATEST = datetime(2112, 1, 1, tzinfo=UTC)

Facet = tuple[str, str]
"""A filter's name, and a value of it."""
_UNCLAIMED = ("unclaimed", "")
_ANYONE = ("asked", "")


@dataclass(frozen=True, kw_only=True)
class Query:
    """All of it must hold. `since` and `until` bound when a decision was submitted."""

    text: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    policy: str | None = None
    agent: str | None = None
    status: Status | None = None
    action: str | None = None
    approver: str | None = None
    """Someone who approved its last round, or denied it."""
    unclaimed: bool = False
    policies: tuple[str, ...] = ()
    """If there are any, it is under one of them."""
    asked: str | None = None
    """Someone who may hold one of its roles. Only the desk can tell whether they do."""
    vouched: frozenset[str] = frozenset()
    """Their other names, and their groups."""
    may_see: Callable[[bytes], bool] | None = None
    """Given a decision's requirements as JSON, it saves reading those that are not theirs."""

    def __post_init__(self) -> None:
        if self.text is None:
            return
        if len(self.text) > LONGEST_TEXT:
            why = f"text: must have at most {LONGEST_TEXT:,} characters"
            raise InvalidRequest(why, field="text")
        if not self._parts:  # As from an unset variable, which must not find everything.
            raise InvalidRequest("text: it is blank; leave it out to find any text", field="text")

    @cached_property
    def _parts(self) -> tuple[str, ...]:
        return parts_of(self.text or "")

    @cached_property
    def _facets(self) -> frozenset[Facet]:
        given = _facets(self.policy, self.agent, self.status, self.action, self.unclaimed)
        return frozenset(given + ([("approver", spelling(self.approver))] if self.approver else []))

    def _span(self, before: str | None) -> tuple[str, str]:
        """The ids lie strictly between these."""
        since, until = (when and id_prefix(min(when, _LATEST)) for when in (self.since, self.until))
        return since or "", min(until or "e", before or "e")

    def admits(self, decision: Decision) -> bool:
        after, before = self._span(None)
        return (
            after < decision.id < before
            and (not self.policies or decision.policy in self.policies)
            and self._facets <= _facets_of(decision)
            and (not self._parts or matches(self._parts, _masked_text(decision)))
        )

    def _may_admit(self, glance: Glance) -> bool:
        """Masking only ever takes a match away, so what lacks the text unmasked is ruled out."""
        request, action = glance.request, glance.action
        unclaimed = glance.status == Status.APPROVED and not glance.claim
        name, arguments = (action.name, action.arguments) if action else (None, {})
        required = glance.evaluation.requirements if glance.evaluation else None
        has = _facets(request.policy, request.agent, glance.status, name, unclaimed)
        return (
            all(facet in has or facet[0] == "approver" for facet in self._facets)
            and (not self.policies or request.policy in self.policies)
            and (not self.approver or bool(glance.votes or glance.decided_by))
            and (not self.asked or bool(required))
            and (not self.may_see or self.may_see(encode(required)))
            and (not self._parts or matches(self._parts, text_of(request.goal, arguments)))
        )

    def _terms(self) -> list[list[int]]:
        """What it finds has at least one term from each list."""
        words = dict.fromkeys(term for part in self._parts for term in terms_for(part))
        rarest = sorted(words, key=len, reverse=True)[:_MOST_TERMS]
        filters = _labels(self._facets, min(2, len(self._facets))) if self._facets else []
        wanted = [[term] for term in _numbered([*rarest, *filters])]
        if self.policies:
            wanted.append(_numbered(_labels([("policy", name) for name in self.policies], 1)))
        if self.asked:
            names = [("asked", spelling(name)) for name in (self.asked, *self.vouched)]
            wanted.append(_numbered(_labels([*names, _ANYONE], 1)))
        return wanted


def search(
    store: Store, query: Query, *, before: str | None = None, page: int = 50
) -> Iterator[Decision]:
    """As they are stored, so mask what is shown. `page` is about how many will be taken."""
    while True:
        ids, before = candidates(store, query, before, min(page, _SIFTED_AT_ONCE))
        for batch in batches(store, ids):
            yield from filter(query.admits, store.readable(batch))
        if before is None:
            return


def candidates(
    store: Store, query: Query, before: str | None, most: int
) -> tuple[list[str], str | None]:
    """The next ids that it may admit, in one short step, and the id to go on before, if any.

    Both depend on masked values, so tell nobody but of the decisions that it does admit.
    """
    after, before = query._span(before)
    if after >= before:
        return [], None
    status = Status.APPROVED if query.unclaimed else query.status
    may_have_ended = not status or Status(status).final
    index = keys.status(status) if status else keys.ALL
    if query.agent and may_have_ended:
        index = keys.agent(query.agent)
    span = (f"({before}", f"({after}", "LIMIT", 0, _SIFTED_AT_ONCE)
    listed = [name.decode() for name in store.call("ZREVRANGEBYLEX", index, *span)]
    rest = listed[-1] if len(listed) == _SIFTED_AT_ONCE else None
    found = []
    for name, glance in glances.read(store, listed):
        if glance is None or query._may_admit(glance):
            found.append(name)
        if len(found) == most:
            rest = name
            break
    # Redis comes first, so a decision that is being moved is met in one of them, or in both.
    if may_have_ended and (archive := archive_of(store)):
        from signoff.store.archive import search as archived

        with archive.reading() as connection:
            found += archived.find(connection, query._terms(), rest or after, before, most)
    newest = sorted(set(found), reverse=True)[:most]
    return newest, newest[-1] if len(newest) == most else rest


def index(connection: "Connection", batch: Sequence[Stored]) -> None:
    """Enter decisions into the archive's index, in place of whatever it held of them."""
    from signoff.store.archive import search as archived

    records = ((one.id, one.record) for one in batch)
    entries = {name: _terms_of(r.decision) for name, r in records if isinstance(r, Record)}
    archived.enter(connection, entries)


def _terms_of(decision: Decision) -> list[int]:
    terms = _numbered(terms_in(_masked_text(decision)))
    terms += _filter_terms(_facets_of(decision))
    if requirements := decision.requirements:
        terms += _numbered(_labels(_audience(requirements), 1))
    return terms


def _masked_text(decision: Decision) -> str:
    if not decision.fingerprint:  # Until a worker applies the policy, nobody knows what to mask.
        return ""
    mask, action = Mask.of(decision), decision.action
    return text_of(
        mask.text(decision.request.goal), mask.action(action).arguments if action else {}
    )


def _facets(
    policy: str | None, agent: str | None, status: str | None, action: str | None, unclaimed: bool
) -> list[Facet]:
    given = (("policy", policy), ("agent", agent), ("status", status), ("action", action))
    return [(name, value) for name, value in given if value] + [_UNCLAIMED] * unclaimed


def _facets_of(decision: Decision) -> frozenset[Facet]:
    action = decision.action.name if decision.action else None
    unclaimed = decision.approved and not decision.claim
    found = _facets(decision.policy, decision.agent, decision.status, action, unclaimed)
    if people := [*decision.decided_by, *(vote.by for vote in decision.votes)]:
        # With their aliases, so that a Slack id is found by the name that goes with it.
        known = decision.requirements
        names = every_name(people, known) if known else set(map(spelling, people))
        found += [("approver", name) for name in names]
    return frozenset(found)


def _audience(requirements: Requirements) -> list[Facet]:
    roles = roles_in(requirements)
    members = {member for role in roles for member in role.members}
    if len(members) > _MOST_NAMED or admits_unnamed(requirements):
        return [_ANYONE]
    return [("asked", name) for name in every_name(members, requirements)]


@lru_cache(maxsize=1024)
def _filter_terms(facets: frozenset[Facet]) -> tuple[int, ...]:
    """Each two also make a term, for filters that match much apart and nothing together."""
    return tuple(_numbered(_labels(facets, 1) + _labels(facets, 2)))


def _labels(facets: Iterable[Facet], together: int) -> list[str]:
    """They hold a space, which no term of a text does."""
    labels = sorted(f"{name} {value}" for name, value in facets)
    return ["\n".join(some) for some in combinations(labels, together)]


def _numbered(terms: Iterable[str]) -> list[int]:
    """So that a database sees no text, and has no opinion on it. Two terms may share a number."""
    return [zlib.crc32(term.encode(errors="surrogatepass")) >> 1 for term in terms]
