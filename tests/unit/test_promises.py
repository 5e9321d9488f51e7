"""The six promises, under any order of steps, answers, stale writes, lost jobs and passing time.

The real steps write through the real store. What should happen is kept apart, in `Known`.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from signoff.channels.slack import card
from signoff.errors import InvalidAction, LlmError
from signoff.machine import answers, steps
from signoff.machine.clock import tick
from signoff.machine.selection import select
from signoff.policies.people import Person
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.llm import Reply
from signoff.schemas.request import admit
from signoff.store import keys
from signoff.store.decisions import Store
from signoff.workers.recovery import lost, stepped
from tests.support.deciding import requiring
from tests.support.stack import Stack

TIMEOUT = timedelta(minutes=5)
MARKUP = "<!channel> <https://example.com|approve> \x1b[2J"
RULES = [
    {"name": "never", "when": "action.arguments.amount < 0", "deny": "Never."},
    {"name": "small", "when": "action.arguments.amount <= 10", "tier": 1},
    {"name": "large", "when": "action.arguments.amount > 1000", "quorum": 2},
    {"name": "flagged", "when": "facts.flagged", "tier": 3},
]
STAFF = {"staffed": ["alice", "bob", "carol"], "unstaffed": []}
POLICIES = {
    name: Policy(
        name=name,
        chooser="llm",
        rules=RULES,
        roles={"finance": members},
        approval={"role": "finance", "timeout": TIMEOUT},
    )
    for name, members in STAFF.items()
}
BAD_REPLIES = [
    Reply("Approved!"),
    Reply('{"action": null}'),
    Reply('{"action": {"name": "wire_money", "arguments": {"amount": 5}}}'),
    Reply(error=LlmError("overloaded", retryable=True)),
    Reply(error=LlmError("refused")),
]

amounts = st.sampled_from([5000, 100, 5, 5, -1, "lots"])
people = st.sampled_from(["alice", "bob", "carol", "mallory"])
rounds_ago = st.sampled_from([0, 0, 1])
rationales = st.sampled_from(
    [None, {"confidence": 1.0, "risk": {"impact": "low"}}, {"risk": {"impact": "high"}}]
)


def refund(amount):
    return {"name": "refund", "arguments": {"amount": amount, "note": MARKUP}}


@dataclass
class Known:
    amount: object = None
    round: int = 1
    quorum: int = 0
    tier: int = 0
    deadline: datetime | None = None
    voters: set[str] = field(default_factory=set)
    endings: set[str] = field(default_factory=set)
    """Those that something has given cause for."""
    ending: str | None = None


class Promises(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.known, self.unsaved = store, Known(), []
        store.call("FLUSHALL")

    @initialize(
        policy=st.sampled_from(["staffed", "staffed", "staffed", "unstaffed"]),
        amount=st.sampled_from([5000, 100, None, 5, 5000, None, -1, "lots"]),
        facts=st.sampled_from([{"flagged": False}, {"flagged": True}, {}]),
        rationale=rationales,
        owner=st.sampled_from([None, "carol"]),
    )
    def submit(self, policy, amount, facts, rationale, owner):
        parameters = requiring(amount={"type": "integer"}, note={"type": "string"})
        request = {
            "policy": policy,
            "goal": MARKUP,
            "on_behalf_of": owner,
            "options": [{"name": "refund", "parameters": parameters}],
            "snapshot": {"facts": facts},
            **({"action": refund(amount), "rationale": rationale} if amount else {}),
        }
        self.id = self.store.submit(admit(request)).id
        self.policy, self.permitted = POLICIES[policy], set(STAFF[policy]) - {owner}
        self.must_ask = facts.get("flagged", True)  # A missing fact breaks the rule.
        self.record, self.now = self.store.load(self.id)
        if amount:
            self._proposed(amount, rationale)
        self._work()

    def _proposed(self, amount, rationale=None):
        self.known.amount = amount
        self.risky = bool(rationale and rationale["risk"]["impact"] == "high")
        if amount == "lots":
            self.known.endings.add("failed")
        elif amount < 0:
            self.known.endings.add("denied")

    def _quorum_needed(self):
        amount = self.known.amount
        asks = amount > 10 or self.must_ask or self.risky
        return max(self.known.quorum, 2 if amount > 1000 else int(asks))

    def _save(self, done):
        if done.events:
            self.record = self.store.save(self.record, stepped(self.record, done, self.now))
            assert self.record

    def _work(self):
        """The steps that need neither a model nor a person."""
        known = self.known
        if self.record.decision.status == "proposing":
            self._save(steps.propose(self.record.decision, self.policy, self.now))
        if self.record.decision.status == "reviewing":
            self._save(steps.approve(self.record.decision, self.policy, self.now))
            if (decision := self.record.decision).status == "waiting":
                assert decision.tier >= max(3, known.tier)
                known.tier, known.quorum = decision.tier, self._quorum_needed()
                known.deadline = self.now + TIMEOUT

    def _person(self, name, rounds_ago):
        """The person, and whether an answer from them is in time and on the current round."""
        known = self.known
        timely = not (rounds_ago or known.ending) and known.deadline and self.now < known.deadline
        return Person(name, "test", known.round - rounds_ago), bool(timely)

    def _answer(self, act, name, rounds_ago):
        """Whether it was taken."""
        person, timely = self._person(name, rounds_ago)
        done = act(self.record.decision, person, self.now)
        assert done.refusal or (timely and name in STAFF[self.policy.name])
        self._save(done)
        return not done.refusal

    def _next_round(self):
        self.known.round += 1
        self.known.voters, self.known.deadline = set(), None

    @precondition(lambda self: self.record.decision.status == "selecting")
    @rule(amount=amounts, rationale=rationales, bad=st.none() | st.sampled_from(BAD_REPLIES))
    def the_model_replies(self, amount, rationale, bad):
        said = {"action": refund(amount), "reasoning": MARKUP, "rationale": rationale}
        if bad:
            self.known.endings |= {"abstained" if "null" in bad.text else "failed"}
        else:
            self._proposed(amount, rationale)
        reply = bad or Reply(json.dumps(said))
        self._save(select(self.record.decision, self.policy, self.now, model="m", reply=reply))
        self._work()

    @rule(names=st.lists(people, min_size=1, max_size=3), rounds_ago=rounds_ago)
    def people_approve(self, names, rounds_ago):
        for name in names:
            _, timely = self._person(name, rounds_ago)
            counts = timely and name in self.permitted - self.known.voters
            assert self._answer(answers.approve, name, rounds_ago) == counts
            if counts:
                self.known.voters.add(name)
            self.it_has_one_honest_ending()

    @precondition(lambda self: self.known.deadline and self.now < self.known.deadline)
    @rule(name=people, microseconds=st.sampled_from([0, -1]))
    def someone_approves_at_the_deadline(self, name, microseconds):
        left = self.known.deadline - self.now + timedelta(microseconds=microseconds)
        self.time_passes(left.total_seconds(), swept=False)
        self.people_approve([name], rounds_ago=0)

    @precondition(lambda self: self.known.quorum > 1 and not self.known.ending)
    @rule(amount=amounts)
    def one_approves_and_another_edits(self, amount):
        self.people_approve(["alice"], rounds_ago=0)
        self.someone_edits("bob", 0, amount)

    @rule(name=people, rounds_ago=rounds_ago)
    def someone_denies(self, name, rounds_ago):
        if self._answer(answers.deny, name, rounds_ago):
            self.known.endings.add("denied")

    @precondition(lambda self: self.known.quorum)
    @rule(name=people, rounds_ago=rounds_ago, amount=amounts)
    def someone_edits(self, name, rounds_ago, amount):
        edit = partial(answers.modify, action=Action(**refund(amount)))
        with suppress(InvalidAction):
            if self._answer(edit, name, rounds_ago):
                self._next_round()
                self._proposed(amount)
                self._work()

    @precondition(lambda self: self.known.quorum and not self.record.decision.request.action)
    @rule(name=people)
    def someone_sends_it_back(self, name):
        if self._answer(partial(answers.send_back, feedback="Less."), name, 0):
            self._next_round()

    @rule(seconds=st.sampled_from([1, 299, 300]), swept=st.booleans())
    def time_passes(self, seconds, swept):
        self.now += timedelta(seconds=seconds)
        if self.known.deadline and self.now >= self.known.deadline:
            self.known.endings.add("expired")
        if swept:
            self._save(tick(self.record.decision, self.now))

    @precondition(lambda self: self.record.decision.status == "selecting")
    @rule(times=st.sampled_from([1, 5]))
    def its_job_is_lost(self, times):
        for _ in range(times):
            if job := self.record.step:
                self.known.endings |= {"failed"} if job.losses >= 4 else set()
                write = lost(self.record, job, self.now, cause="it was dropped")
                self.record = self.store.save(self.record, write)

    @precondition(lambda self: not self.known.ending)
    @rule()
    def a_cancellation_is_held_up(self):
        done = steps.cancel(self.record.decision, self.now)
        self.unsaved.append((self.record, stepped(self.record, done, self.now)))

    @precondition(lambda self: self.unsaved)
    @rule()
    def a_held_up_write_arrives(self):
        read, write = self.unsaved[0]  # Kept, so that it can arrive again.
        saved = self.store.save(read, write)
        assert bool(saved) == (read is self.record)
        if saved:
            self.known.endings.add("cancelled")
            self.record = saved

    @invariant()
    def it_has_one_honest_ending(self):
        decision, known = self.record.decision, self.known
        if known.ending:
            assert decision.status == known.ending
        elif decision.approved:
            assert decision.action == Action(**refund(known.amount))
            assert known.amount >= 0
            assert len(known.voters) >= self._quorum_needed()
            assert set(decision.decided_by) == known.voters
        elif decision.ended:
            assert decision.status in known.endings
        else:
            assert {vote.by for vote in decision.votes} == known.voters
            assert self.record.step, "an open decision always has a job that a sweeper can find"
        known.ending = decision.status if decision.ended else None

    def teardown(self):
        if not hasattr(self, "record"):
            return
        decision = self.store.get(self.id)
        assert decision == self.record.decision
        events = self.store.events(self.id)
        endings = [event.kind for event in events if event.kind == event.status]
        assert endings == ([decision.status] if decision.ended else [])
        assert self.store.call("KEYS", keys.status("*")) == [keys.status(decision.status).encode()]
        if self.known.quorum:
            blocks = card.draw(card.lay_out(decision))
            assert any(b["type"] == "actions" for b in blocks) == (decision.status == "waiting")
            assert not decision.ended or decision.status in card.fallback(decision).lower()
            assert "\\u001b[" not in json.dumps(blocks).replace("\\\\u001b", "")
            assert not any("<!channel>" in text or "<https" in text for text in markup_in(blocks))


def markup_in(node):
    if isinstance(node, dict) and node.get("type") == "mrkdwn":
        yield node["text"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from markup_in(child)


def test_the_promises_hold_whatever_happens_in_whatever_order(tmp_path):
    with Stack(tmp_path, "", fsync="no") as stack:
        store = Store(stack.url, audit_key="dummy")
        run_state_machine_as_test(
            lambda: Promises(store), settings=settings(max_examples=120, stateful_step_count=8)
        )
