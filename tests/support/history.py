"""Fills a Redis with history, made by the real steps but without workers or waiting."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

from signoff import Action, Request, load_policies
from signoff.machine import answers, steps
from signoff.machine.clock import tick
from signoff.machine.selection import select
from signoff.policies.known import NOTHING
from signoff.policies.limits import ALONE
from signoff.policies.people import Person
from signoff.schemas.decision import Usage
from signoff.schemas.llm import Reply
from signoff.schemas.record import FORMAT, Record
from signoff.store.decisions import Store, Write
from signoff.store.jobs import follow

CONFIG = """
roles: {finance: [ann, ben], ops: [olga]}
policies:
  refunds:
    chooser: llm
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: refund, when: 'action.name == "refund"', tier: 1}
      - {name: medium, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 500', tier: 3}
      - {name: credit, when: 'action.name == "credit"', tier: 3}
    approval: {role: finance, timeout: 15m}
  deploys:
    rules:
      - {name: staging, when: 'action.arguments.to == "staging"', tier: 2}
      - {name: production, when: 'action.arguments.to == "production"', tier: 3}
    approval: {role: ops, timeout: 5m}
"""


def play(
    store,
    policy,
    request,
    at,
    answer=None,
    pick=None,
    after=60,
    *,
    shared=ALONE,
    known=NOTHING,
    then=None,
):
    """Store one decision that was submitted `at`, and return it.

    `pick` is the model's action. `answer` comes `after` so many seconds if a person is asked:
    "approve", "deny", "expire", an Action to edit it to and then approve, or None to leave it open.
    `then` takes the decision after that, and gives one more transition, such as a recheck.
    """
    done = first = steps.submit(Request(policy=policy.name, **request), at)
    done = done.then(steps.propose(done.decision, policy, at))
    if done.decision.status == "selecting":
        text = f'{{"action": {pick.to_json()}, "reasoning": "It fits."}}'
        reply = Reply(text, Usage(calls=1, input_tokens=900, output_tokens=120))
        done = done.then(select(done.decision, policy, at, model="claude-sonnet-5-6", reply=reply))
    if done.decision.status == "reviewing":
        done = done.then(steps.approve(done.decision, policy, at, shared, known))
    if answer and done.decision.status == "waiting":
        at += timedelta(seconds=after)
        person = Person(done.decision.requirements.needs[0].role.members[0], "slack")
        if isinstance(answer, Action):
            done = done.then(answers.modify(done.decision, person, at, action=answer))
            done = done.then(steps.approve(done.decision, policy, at))
        if answer == "expire":
            done = done.then(tick(done.decision, done.decision.expires_at))
        elif answer == "deny":
            done = done.then(answers.deny(done.decision, person, at, reason="Not this one."))
        elif not done.decision.ended:
            done = done.then(answers.approve(done.decision, person, at))
    if then:
        done = done.then(then(done.decision))
    blank = Record(format=FORMAT, version=0, decision=first.decision)
    assert store.save(None, Write(follow(blank, done.decision, at, stepped=True), done.events))
    return done.decision


def seed(url, config_file, count, *, audit_key=None, days=30, seed=0):
    """`count` ended decisions under CONFIG. People always approve credit, deny half of the large
    refunds, and let most production deploys expire."""
    dice, policies = random.Random(seed), load_policies(config_file)
    start = datetime.now(UTC) - timedelta(days=days, hours=1)
    with closing(Store(url, audit_key=audit_key, worker=True)) as store:
        for number in range(count):
            at = start + timedelta(days=days * (number + dice.random()) / count)
            request = {"agent": f"agent-{dice.randrange(20)}", "goal": f"Resolve ticket {number}"}
            request["snapshot"] = {"facts": {"ticket": number, "note": "n" * 500}}
            name = dice.choices(["refund", "credit", "purge", "deploy"], [70, 12, 2, 16])[0]
            amount, answer = round(dice.expovariate(1 / 180), 2), "approve"
            action = Action(name=name, arguments={"amount": amount, "order": f"A-{number}"})
            if name == "deploy":
                action = Action(name=name, arguments={"to": dice.choice(["staging", "production"])})
                answer = "expire" if dice.random() < 0.8 else answer
            elif name == "refund" and amount > 500:
                smaller = Action(name=name, arguments={**action.arguments, "amount": 500})
                answer = dice.choice(["deny", "deny", "approve", smaller])
            chosen = name == "refund" and dice.random() < 0.5
            request |= {"options": [{"name": name}]} if chosen else {"action": action}
            policy = policies["deploys" if name == "deploy" else "refunds"]
            play(store, policy, request, at, answer, action, after=dice.uniform(5, 280))
