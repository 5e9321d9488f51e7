"""Fills a Redis with history, made by the real steps but without workers or waiting."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from signoff import Action, Request, load_policies
from signoff.machine import answers, steps
from signoff.machine.clock import tick
from signoff.machine.recheck import recheck
from signoff.machine.selection import select
from signoff.policies.known import NOTHING
from signoff.policies.limits import ALONE
from signoff.policies.people import Person
from signoff.policies.texts import text_of
from signoff.schemas.decision import Usage
from signoff.schemas.llm import CacheUse, Reply
from signoff.schemas.record import FIRST_OUTLET, FORMAT, Record
from signoff.store import versions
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
    cache=CacheUse(),  # noqa: B008
    notified=False,
):
    """Store one decision that was submitted `at`, and return it.

    `pick` is the model's action. `answer` comes `after` so many seconds if a person is asked:
    "approve", "deny", "expire", an Action to edit it to and then approve, or None to leave it open.
    `then` takes the decision after that, and gives one more transition, such as a recheck.
    It can be archived at once only if it is `notified` and the store is a worker's.
    """
    done = first = steps.submit(Request(policy=policy.name, **request), at)
    done = done.then(steps.propose(done.decision, policy, at))
    if done.decision.status == "selecting":
        text = f'{{"action": {pick.to_json()}, "reasoning": "It fits."}}'
        reply = Reply(text, Usage(calls=1, input_tokens=900, output_tokens=120), cache=cache)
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
    record = follow(blank, done.decision, at, stepped=True)
    record = record.with_job(FIRST_OUTLET, None) if notified else record
    assert store.save(None, Write(record, done.events))
    return done.decision


def seed(url, config_file, count, *, audit_key=None, days=30, seed=0, notified=False):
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
            after = dice.uniform(5, 280)
            play(store, policy, request, at, answer, action, after, notified=notified)


VARIED = """
roles: {ops: [olga, omar]}
policies:
  shop:
    chooser: llm
    approval: {role: ops}
    rules:
      - {name: reads, when: 'action.name == "get"', tier: 1}
      - {name: sampled, when: 'action.name == "label"', tier: 1, sample: 0.5}
      - {name: pays, when: 'action.name == "pay"', tier: 3}
      - {name: grave, when: 'action.name == "wipe"', tier: 4}
      - {name: pair, when: 'action.name == "move"', quorum: 2}
      - {name: vip, when: 'action.name == "gift" && facts.vip', tier: 3}
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: closed, when: 'action.name == "ship" && facts.closed', deny: It is closed.}
      - {name: frozen, when: 'action.name == "ship" && facts.frozen', deny: It is frozen.}
      - {name: small, when: 'action.arguments.id % 3 == 0', tier: 1, shadow: true}
"""
_TIGHTER = """\
      - {name: no-gets, when: 'action.name == "get" && agent == "late"', deny: No more.}
      - {name: no-pays, when: 'action.name == "pay" && agent == "late"', deny: No more.}
      - {name: graver, when: 'action.name == "tag" && agent == "late"', tier: 4}
"""
_OTHER = "  other: {default_tier: 1, approval: {role: ops}}\n"


def seed_varied(store, config_file, count, start, step=timedelta(minutes=47)):
    """Decisions with every turn that the report tells apart, under two versions of a policy.

    Each has a password, `hunter2`. Some are still open.
    """
    dice, loaded = random.Random(0), []
    for text in (VARIED + _OTHER, VARIED + _TIGHTER + _OTHER):
        config_file.write_text(text)
        loaded.append(policies := load_policies(config_file))
        versions.keep_texts(store, {one.fingerprint: text_of(one) for one in policies.values()})
    versions.vouch(store, {name: one.fingerprint for name, one in policies.items()}, 0, newest=True)
    old, new = (policies["shop"] for policies in loaded)
    names = {"get": 25, "tag": 25, "label": 8, "pay": 12, "it's 支払い\\%": 2}
    names |= dict.fromkeys(("wipe", "move", "gift", "purge"), 2)

    def rechecked(decision):
        return recheck(decision, new, decision.created_at, NOTHING, new_policy=True)

    made = []
    for number in range(count):
        [name] = dice.choices(list(names), list(names.values()))
        arguments = {"id": dice.randrange(4 * count), "password": "hunter2"}
        action = Action(name=name, arguments=arguments)
        edit = Action(name=name, arguments={**arguments, "id": -1})
        answer = dice.choices(["approve", "deny", "expire", edit, None], [12, 2, 2, 2, 1])[0]
        request = {"agent": dice.choice(["bot", "bot", "Bot", "ci", "é😀"]), "action": action}
        request["run"] = dice.choice([None, f"run-{number // 9}"])
        request["snapshot"] = {"facts": {"closed": number == count * 3 // 4, "frozen": False}}
        more = {"after": dice.lognormvariate(3, 1), "known": replace(NOTHING, key=b"fixed")}
        policy = policies["other"] if number % 11 == 10 else old if number < count // 2 else new
        if number % 25 == 7 and policy is not policies["other"]:
            late = Action(name=("get", "pay", "tag")[number // 25 % 3], arguments=arguments)
            request |= {"agent": "late", "action": late}
            policy, answer, more["then"] = old, None, rechecked
        elif name in ("tag", "wipe"):
            answer = "approve"
        elif number % 13 == 0:
            request["rationale"] = {"risk": {"sensitivity": "pii"}}
        if number == count * 3 // 4 or (name == "get" and number % 2 and "then" not in more):
            free = {"type": "object"}
            options = [{"name": one, "parameters": free} for one in ("get", "purge", "ship")]
            request |= {"action": None, "rationale": None, "options": options}
            policy, more["cache"] = new, CacheUse(dice.randrange(800), 50)
            action = Action(name="get", arguments=arguments)
        at = start + number * step
        made.append(play(store, policy, request, at, answer, action, notified=True, **more))
    return made
