"""One run: start everything, play the cases among the faults, let it settle, and judge it."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from signoff import Client
from signoff.channels.slack.posting import posting_of
from signoff.schemas.record import QUEUES
from signoff.store import keys
from signoff.store.decisions import Store
from tests.chaos import verdict
from tests.chaos.actors import Play, insist, make_tokens
from tests.chaos.cases import CONFIG, STRANGER, plan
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
    recoveries: int = 0
    mended_cards: int = 0
    violations: list[str] = field(default_factory=list)


def copy_without_version_check(folder):
    package = shutil.copytree(ROOT / "signoff", folder / "unguarded" / "signoff")
    source = package / "store" / "decisions.py"
    guarded = "[unchanged, *write.guards]"
    assert source.read_text().count(guarded) == 1, f"the version check has moved from {source}"
    source.write_text(source.read_text().replace(guarded, "write.guards"))
    return package.parent


def run(folder, decisions, seed, *, replicas=None, code=ROOT, patience=90):
    """With `replicas`, the number that the URL asks for, Redis has two, and sentinels.

    `code` is where the processes import Signoff from. `patience` bounds each wait.
    """
    cases = plan(decisions, seed, failovers=replicas is not None)
    environment = {
        "PYTHONPATH": code,
        "SIGNOFF_AUDIT_KEY": "dummy-audit-key-for-the-fault-suite",
        "SIGNOFF_LEASE": f"{LEASE}s",
        "SIGNOFF_MODEL_TIMEOUT": f"{MODEL_TIMEOUT}s",
    }
    with ExitStack() as exits:
        group = (
            None if replicas is None else exits.enter_context(Replicated(folder, fsync="always"))
        )
        stack = Stack(folder, CONFIG, slack=IndexedSlack(), fsync="always", **environment)
        exits.enter_context(stack)
        if group:
            stack.url = stack.env["SIGNOFF_REDIS_URL"] = f"{group.url}?replicas={replicas}"
            stack.client = exits.enter_context(Client(stack.url))
        tokens = make_tokens(stack)
        with Faults(stack, group, cases, seed) as faults, ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(lambda case: Play(stack, faults, tokens, patience, case).run(), cases))
        if group:
            group.settle()
            stack.redis = group.primary.client
        with closing(Store(stack.url)) as store:
            return _judge(stack, store, cases, faults, patience)


def _judge(stack, store, cases, faults, patience):
    result = Result(faults.counts, violations=faults.exits)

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

    for case in taken:
        decision = store.get(case.id)
        events = stack.events(decision)
        result.endings[decision.status.value] += 1
        result.recoveries += sum(event["kind"] == "recovered" for event in events)
        found = (
            *verdict.faults_in(case, decision, events),
            *verdict.card_faults(decision, stack.slack.cards_of[case.id]),
        )
        result.violations += [f"{case.id} ({case.story}): {fault}" for fault in found]
    if (stored := store.call("ZCARD", keys.ALL)) != len(cases):
        result.violations.append(f"{len(cases)} requests made {stored} decisions")
    audit = stack.cli("audit", "verify", "--json")
    result.violations += [f"{r['decision']}: {r['problem']}" for r in audit.rows if "problem" in r]
    if audit.returncode:
        result.violations.append(f"the audit does not verify {audit.stderr}".strip())
    if crashes := stack.logs.count(' crashed"'):
        result.violations.append(f"the logs show {crashes} crashes")
    return result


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
