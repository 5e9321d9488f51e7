"""One run: start everything, play the cases among the faults, let it settle, and judge it."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from signoff import Client
from signoff.channels.slack.posting import posting_of
from signoff.schemas.record import QUEUES
from signoff.store import history, keys
from signoff.store.archive.access import WrongDatabase
from signoff.store.decisions import Store
from tests.chaos import verdict
from tests.chaos.actors import Play, insist, make_tokens
from tests.chaos.cases import CONFIG, STRANGER, plan
from tests.chaos.database import Database
from tests.chaos.faults import LEASE, MODEL_TIMEOUT, Faults, IndexedSlack
from tests.support.replicated import Replicated
from tests.support.stack import ROOT, Stack

FEWEST = 24
"""Enough decisions for every story and every fault."""
_AT_ONCE = 64
_OWED = (keys.DUE, keys.LINES, *map(keys.sent, QUEUES))


@dataclass
class Result:
    faults: Counter
    endings: Counter = field(default_factory=Counter)
    places: Counter = field(default_factory=Counter)
    recoveries: int = 0
    grant_uses: int = 0
    mended_cards: int = 0
    violations: list[str] = field(default_factory=list)


def run(folder, decisions, seed, *, replicas=None, code=ROOT, patience=90):
    """With `replicas`, the number that the URL asks for, Redis has two, and sentinels.

    `code` is where the processes import Signoff from. `patience` bounds each wait.
    """
    cases = plan(decisions, seed, failovers=replicas is not None)
    environment = {
        "PYTHONPATH": code,
        "SIGNOFF_AUDIT_KEY": "dummy-audit-key-for-the-fault-suite",
        "SIGNOFF_ARCHIVE_AFTER": "0.5s",
        "SIGNOFF_LEASE": f"{LEASE}s",
        "SIGNOFF_MODEL_TIMEOUT": f"{MODEL_TIMEOUT}s",
    }
    with ExitStack() as exits:
        group = (
            None if replicas is None else exits.enter_context(Replicated(folder, fsync="always"))
        )
        database = exits.enter_context(Database(fsync=True))
        environment["SIGNOFF_DATABASE_URL"] = database.archive_url
        stack = Stack(folder, CONFIG, slack=IndexedSlack(), fsync="always", **environment)
        exits.enter_context(stack)
        if group:
            stack.url = stack.env["SIGNOFF_REDIS_URL"] = f"{group.url}?replicas={replicas}"
            stack.client = exits.enter_context(Client(stack.url))
        tokens = make_tokens(stack)
        store = exits.enter_context(closing(Store(stack.url, database_url=database.archive_url)))
        faults = Faults(stack, group, database, cases, seed)
        with faults, ThreadPoolExecutor(_AT_ONCE) as pool:
            plays = (Play(stack, store, faults, tokens, patience, case) for case in cases)
            list(pool.map(Play.run, plays))
        if group:
            group.settle()
        # With none of the connections that the faults have broken.
        with closing(Store(stack.url, database_url=database.archive_url)) as store:
            result = Result(faults.counts, violations=faults.exits)
            try:
                _judge(result, stack, store, database, cases, faults, patience)
            except WrongDatabase as error:
                result.violations.append(str(error))
            return result


def _judge(result, stack, store, database, cases, faults, patience):
    def settle():
        try:
            insist(lambda: not store.call("EXISTS", *_OWED), "the last jobs", patience)
        except AssertionError as error:
            result.violations.append(str(error))

    result.violations += [f"{c.name}: {c.trouble}" for c in cases if not c.ids]
    settle()
    taken = []
    for case in cases:
        lost = [id for id in case.ids if store.find(id) is None]
        result.violations += [
            f"{id} ({case.story}): it was acknowledged, and is lost" for id in lost
        ]
        if case.ids and not lost:
            taken.append(case)
    for case in taken:
        for card in _unacknowledged(stack, store, faults, case):
            result.mended_cards += 1
            with suppress(AssertionError):  # Its buttons are reported below.
                insist(lambda card=card: _mend(stack, card), "a mended card", patience, pause=0.2)
    settle()
    result.violations += _burst_faults(stack)

    leaving = [case.id for case in taken if case.may_be_archived(store.get(case.id))]
    with suppress(AssertionError):  # Each one that stays is reported below.
        insist(lambda: not _in_redis(store, leaving), "archiving", patience, pause=0.2)
    staying, copies = _in_redis(store, [case.id for case in taken]), verdict.copies_in(database)
    listed = Counter(one.id for one in history.scan(store, history.Filter()))
    if listed.total() != len(cases) or len(listed) != len(cases):
        result.violations.append(f"{len(cases)} requests are listed as {listed.total()} decisions")
    audit = stack.cli("audit", "verify", "--json")
    result.violations += [f"{r['decision']}: {r['problem']}" for r in audit.rows if "problem" in r]
    if audit.returncode:
        result.violations.append(f"the audit does not verify {audit.stderr}".strip())
    elif (verified := audit.rows[-1]["decisions"]) != len(cases):
        result.violations.append(f"only {verified} of {len(cases)} decisions were verified")

    trails = []
    for case in taken:
        [stored] = history.read(store, [case.id], events=True)
        decision, events = stored.record.decision, list(map(json.loads, stored.events))
        result.places["in Redis" if case.id in staying else "archived"] += 1
        trails.append((case, events))
        result.grant_uses += decision.grant is not None
        result.endings[decision.status.value] += 1
        result.recoveries += sum(event["kind"] == "recovered" for event in events)
        found = (
            *verdict.faults_in(case, decision, events),
            *verdict.card_faults(decision, stack.slack.cards_of[case.id]),
            *verdict.archive_faults(case, decision, copies, in_redis=case.id in staying),
            *verdict.history_faults(case, store),
        )
        result.violations += [f"{case.id} ({case.story}): {fault}" for fault in found]
    result.violations += verdict.grant_faults(trails, store)
    if crashes := stack.logs.count(' crashed"'):
        result.violations.append(f"the logs show {crashes} crashes")


def _burst_faults(stack):
    """As with any card, one whose post was never acknowledged may keep its buttons."""
    for card in stack.slack.bursts.values():
        if card.buttons and card.history:
            yield f"a burst's card still has its buttons: {card}"


def _in_redis(store, ids):
    found = store.batch(*(("EXISTS", keys.decision(id), keys.audit(id)) for id in ids))
    return {id for id, there in zip(ids, found, strict=True) if there}


def _unacknowledged(stack, store, faults, case):
    """The only cards that may keep their buttons until a click: Slack took the post, but its reply
    was lost, or reached a worker that had died or lost its lease."""
    live = [card for card in stack.slack.cards_of[case.id] if card.buttons]
    if not live:
        return []
    known = {card.ts for card in posting_of(store, case.id).cards}
    cut_short = any("the notify step runs again" in e.reason for e in store.events(case.id))
    excused = cut_short or case.id in faults.unanswered_posts
    return [card for card in live if excused and card.ts not in known]


def _mend(stack, card):
    if (seen := card.copy()).buttons:
        stack.user(STRANGER).click(seen, "Approve")
    return not card.buttons
