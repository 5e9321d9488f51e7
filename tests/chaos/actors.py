"""The agent and the people, who play out one case and try again when something is down."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection, HTTPException

from signoff import Decision
from signoff.channels import granting
from signoff.channels.desk import Desk
from signoff.channels.slack import bursts
from signoff.errors import Unavailable
from signoff.store import keys
from tests.chaos.cases import ALICE, APPROVERS, BOB, BRIEF_SECONDS, CAROL, STRANGER, Approval

OUTAGES = (Unavailable, OSError, HTTPException)
_REVISITED = ("automatic", "forbidden")


def insist(attempt, what, patience, pause=0.1):
    """The first truthy result."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(*OUTAGES):
            if isinstance(result := attempt(), Decision) or result:
                return result
        time.sleep(pause)
    raise AssertionError(f"waited {patience}s for {what}")


def together(*acts):
    with ThreadPoolExecutor(len(acts)) as pool:
        for running in [pool.submit(act) for act in acts]:
            running.result()


def make_tokens(stack):
    people = {name: stack.token(name, kind="approver") for name in (*APPROVERS, STRANGER)}
    return {"agent": stack.token("agent", "patient", "brief", "generous"), **people}


class Play:
    def __init__(self, stack, store, faults, tokens, patience, case):
        self.store = store
        self.stack, self.faults, self.tokens, self.case = stack, faults, tokens, case
        self.insist = partial(insist, patience=patience)

    def run(self):
        case = self.case
        try:
            if case.process_fault:
                together(partial(self.faults.strike, case.process_fault), self.submit)
            together(self.submit, self.submit)
            if (story := getattr(self, case.story, None)) and self.reach(round=1):
                story()
            ended = self.until(lambda decision: decision.ended, "an ending")
            amount = case.edited_to if ended.round > 1 else case.amount
            tries = enumerate([amount, amount, amount + 1] if ended.approved else [amount])
            together(*(partial(self.claim, *attempt) for attempt in tries))
            case.trail_seen = self.insist(lambda: self.store.events(case.id), "its trail")
            # Without an outcome, one that was claimed must stay in Redis.
            if case.claims_won and case.rng.random() < 0.8:
                case.outcome_sent = True
                self.send("agent", "outcome", success=True)
            if case.story in _REVISITED and case.may_be_archived(ended):
                self.revisit(amount)
        except Exception as error:
            case.trouble = f"{type(error).__name__}: {error}"

    def approved(self):
        self.approve(STRANGER)
        self.approve_until_ended(ALICE)

    def granted(self):
        """These are all alike, so each races the others' grants, and their uses."""

        def attempt():
            self.case.grant_sent = True
            self.case.approvals.append(Approval(ALICE, 1, self.case.amount, time.time()))
            said = {"name": ALICE, "via": "terminal", "round": 1, "lasting": timedelta(hours=1)}
            granting.approve(Desk(self.store, None), self.case.id, **said)
            return self.look().ended

        self.insist(attempt, "the grant to be given")

    def quorum(self):
        self.approve_until_ended(*APPROVERS)

    def short_of_quorum(self):
        together(*(partial(self.approve, name) for name in (ALICE, ALICE, STRANGER)))
        self.cancel()

    def contested(self):
        self.insist(self.card, "a card")
        together(partial(self.approve, ALICE), self.deny, self.cancel)

    def edited(self):
        self.approve(ALICE if self.case.amount > 1000 else STRANGER)
        if self.edit(self.case.rng.choice([5, 200, 2000])):
            self.approve_until_ended(BOB, CAROL, round=2)

    def edited_and_left(self):
        """Even an amount that needs nobody is asked about now, and round 1's card cannot answer."""
        old = self.insist(self.card, "a card")
        if self.edit(5):
            self.click(ALICE, old)
            self.deny(round=2)

    def last_moment(self):
        time.sleep(max(0, self.case.deadline - time.time() + self.case.rng.uniform(-0.06, 0.02)))
        self.faults.note("click at the deadline")
        self.approve(ALICE)

    def revisit(self, amount):
        """A late retry. The refused claim is recorded, so it comes back and is archived again."""
        self.insist(lambda: not self.store.call("EXISTS", keys.decision(self.case.id)), "archiving")
        together(self.submit, partial(self.claim, "late", amount))

    def submit(self):
        def attempt():
            if self.case.over_http:
                return self.post("agent", "", self.case.request)[1]["id"]
            return self.stack.client.submit(self.case.request).id

        self.case.ids.add(self.insist(attempt, "the request to be taken"))

    def post(self, who, path, body):
        headers = {"Authorization": f"Bearer {self.tokens[who]}"}
        with closing(HTTPConnection("127.0.0.1", self.stack.port, timeout=20)) as connection:
            connection.request("POST", f"/v1/decisions{path}", json.dumps(body), headers)
            with connection.getresponse() as response:
                status, content = response.status, response.read()
        if status == 503:
            raise Unavailable
        expected = (404,) if who == STRANGER else (200, 403, 409)
        assert status in expected, f"{path} answered {status}: {content!r}"
        reply = json.loads(content)
        if status == 200 and reply["ended_at"]:
            self.case.endings_heard.add(reply["status"])
        return status, reply

    def send(self, who, verb, **body):
        return self.insist(lambda: self.post(who, f"/{self.case.id}/{verb}", body), verb)[0]

    def look(self):
        decision = self.stack.client.get(self.case.id)
        if decision.ended:
            self.case.endings_heard.add(decision.status.value)
        return decision

    def until(self, condition, what):
        return self.insist(lambda: condition(seen := self.look()) and seen, what)

    def reach(self, round):
        """Whether it came to wait in this round. One that was lost too often fails instead."""
        seen = self.until(
            lambda d: d.ended or (d.status, d.round) == ("waiting", round), f"round {round}"
        )
        if not seen.ended and self.case.policy == "brief":
            self.case.deadline = min(seen.expires_at.timestamp(), time.time() + BRIEF_SECONDS)
        return not seen.ended

    def card(self, round=1):
        for posted in self.stack.slack.cards_of[self.case.id]:
            card = posted.copy()
            if card.buttons.get("Approve", {}).get("value") == f"{self.case.id}:{round}":
                return card
        return self.take_out() if round == 1 else None

    def take_out(self):
        """Approve all would cut other stories short, so one in a burst is given its own card."""
        slack = self.stack.slack
        with suppress(*OUTAGES):
            burst = bursts.find(self.store, bursts.joined(self.store, self.case.id))
            card = burst and burst.place and slack.bursts.get(burst.place[1])
            if card and (button := card.copy().buttons.get("Take some out…")):
                at = [member.id for member in burst.members].index(self.case.id)
                view = {
                    "type": "modal",
                    "callback_id": button["action_id"],
                    "private_metadata": json.dumps(
                        {"listed": button["value"], "channel": card.channel}
                    ),
                    "state": {
                        "values": {
                            "requests": {"value": {"selected_options": [{"value": str(at)}]}}
                        }
                    },
                }
                alice = self.stack.user(ALICE)
                alice.send(alice._payload("view_submission", view=view))

    def click(self, name, card):
        round = int(card.buttons["Approve"]["value"].partition(":")[2])
        shown = int(re.search(r"^amount: (-?\d+)$", card.text, re.MULTILINE)[1])
        self.case.approvals.append(Approval(name, round, shown, time.time()))
        with suppress(*OUTAGES):
            self.stack.user(name).click(card, "Approve")

    def approve(self, name, round=1):
        """One try: on the card if there is one, and else over HTTP."""
        if card := self.card(round):
            return self.click(name, card)
        amount = self.case.edited_to if round > 1 else self.case.amount
        self.case.approvals.append(Approval(name, round, amount, time.time()))
        with suppress(*OUTAGES):
            self.post(name, f"/{self.case.id}/approve", {"round": round})
        return None

    def approve_until_ended(self, *names, round=1):
        def attempt():
            together(*(partial(self.approve, name, round) for name in names))
            return self.look().ended

        if self.case.rng.random() < 0.7:
            self.insist(partial(self.card, round), "a card")
        self.insist(attempt, "the approvals to count", pause=0.5)

    def edit(self, amount):
        self.case.edited_to = amount
        self.send(CAROL, "modify", round=1, action=self.case.action(amount))
        return self.reach(round=2)

    def deny(self, round=1):
        self.case.denial_sent = True
        self.send(BOB, "deny", round=round)

    def cancel(self):
        self.case.cancel_sent = True
        self.send("agent", "cancel")

    def claim(self, number, amount):
        if self.send("agent", "claim", action=self.case.action(amount), key=f"run-{number}") == 200:
            self.case.claims_won.append(amount)
