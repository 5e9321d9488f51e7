"""`signoff policy`, through the command line. Only replay is given a Redis."""

import json
import re
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from signoff import Action, Request, load_policies
from signoff.cli import app
from signoff.errors import ConfigError
from signoff.machine import answers, steps
from signoff.machine.selection import select
from signoff.policies.known import NOTHING
from signoff.policies.limits import charges, takes_room
from signoff.policies.people import Person
from signoff.policies.precedents import recall
from signoff.schemas.llm import Reply
from signoff.schemas.record import FORMAT, Record
from signoff.store import keys
from signoff.store.decisions import Store, Write
from signoff.store.jobs import follow
from signoff.store.pauses_and_limits import Pause, pause, read_shared, resume
from signoff.store.precedents import read_precedents
from tests.support import history
from tests.support.stack import ROOT, RedisServer, Stack, clean_environment, run_cli

STARTER = ROOT / "signoff/cli/files/signoff.yaml"
START = datetime.now(UTC) - timedelta(days=2)
CONFIG = """
roles: {finance: [ann], legal: [lee]}
policies:
  refunds:
    chooser: llm
    default_tier: 1
    mask: [iban]
    approval: {role: finance}
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
"""
LAX = CONFIG.replace("> 100", "> 1000")


def limited(most, more=""):
    return f"{CONFIG}    limits: [{{name: cap, max: {most}, window: 1h{more}}}]\n"


def refund(amount, **arguments):
    return {"name": "refund", "arguments": {"amount": amount, **arguments}}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def signoff(*arguments, config=CONFIG):
    Path("signoff.yaml").write_text(config)
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if "--json" in arguments:
        done.rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done


def evaluate(*flags, config=CONFIG, **request):
    Path("request.json").write_text(json.dumps({"policy": "refunds", **request}))
    return signoff("policy", "eval", "request.json", *flags, config=config)


def run_cases(text, *flags, config=CONFIG, name="cases.yaml"):
    Path(name).write_text(text)
    return signoff("policy", "test", name, *flags, config=config)


def test_check_fails_on_errors_but_not_on_warnings():
    warned = signoff("policy", "check", "--json")
    assert (warned.exit_code, warned.rows[0]["key"]) == (0, "roles.legal")
    failed = signoff("policy", "check", "signoff.yaml", config=CONFIG.replace("[ann]", "[]"))
    assert failed.exit_code == 1
    assert "error: signoff.yaml, line 8: policies.refunds.approval.role" in failed.stdout


def test_doctor_shows_the_same_findings_as_warnings():
    rows = signoff("doctor", "--json", config=CONFIG.replace("[ann]", "[]")).rows
    found = [row for row in rows if row["check"] == "configuration"]
    assert [row["result"] for row in found] == ["ok", "warning", "warning"]
    assert "'finance' is empty" in found[2]["detail"]


def test_eval_shows_each_rule_what_it_read_and_who_is_asked():
    [found] = evaluate("--json", action=refund(500)).rows
    assert (found["outcome"], found["tier"]) == ("ask", 3)
    assert [rule["outcome"] for rule in found["rules"]] == ["unmatched", "matched"]
    assert found["rules"][1]["values"] == {"action.name": "refund", "action.arguments.amount": 500}
    assert "1 from finance: ann" in evaluate(action=refund(500)).stdout
    assert "action.arguments.amount is absent" in evaluate(action={"name": "refund"}).stdout


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_eval_masks_secrets_and_prints_an_agents_text_as_text(flags):
    when = 'action.arguments["iban"] != facts.token.parts[0] && facts.note != ""'
    config = f"{CONFIG}      - {{name: peek, when: '{when}', tier: 2}}\n"
    facts = {"token": {"parts": ["hunter22"]}, "note": "[red]hunter22 \x1b[2J NO9386011117947"}
    action = refund(5, iban="NO9386011117947")
    shown = evaluate(*flags, config=config, action=action, snapshot={"facts": facts}).stdout
    assert "[red][masked]" in shown
    assert not re.search("hunter22|NO93|\x1b", shown)


def test_eval_leaves_the_models_choice_to_you():
    options = [{"name": "refund"}, {"name": "purge"}]
    shown = evaluate(options=options).stdout
    assert "purge: Never." in shown
    assert "--action" in shown
    named = evaluate(
        "--json", "--action", "refund", "--arguments", '{"amount": 5}', options=options
    )
    assert named.rows[0]["outcome"] == "approve"
    picked = evaluate("--json", config=CONFIG.replace("llm", "first"), options=options[::-1])
    assert picked.rows[0]["action"]["name"] == "refund"


def test_eval_takes_limits_as_unused():
    config = limited(50, ", sum: amount")
    outcomes = [evaluate("--json", config=config, action=refund(n)).rows[0] for n in (50, 50, 51)]
    assert [found["outcome"] for found in outcomes] == ["approve", "approve", "ask"]


def test_eval_reports_a_bad_line_and_goes_on():
    lines = [json.dumps({"policy": name, "action": refund(5)}) for name in ("refnds", "refunds")]
    Path("many.jsonl").write_text("\n".join(lines))
    done = signoff("policy", "eval", "many.jsonl", "--json")
    assert (done.exit_code, len(done.rows)) == (2, 1)
    assert "line 1: no policy 'refnds'" in done.stderr


def test_the_example_cases_and_those_in_the_docs_pass_on_the_starter():
    [documented] = re.findall(
        r"```yml\n(.*?)```", (ROOT / "docs/testing-policies.md").read_text(), re.S
    )
    for text in (documented, (ROOT / "examples/policy-cases.yaml").read_text()):
        done = run_cases(text, config=STARTER.read_text())
        assert done.exit_code == 0, done.stdout


def test_a_failing_case_shows_what_was_expected_and_found():
    request = {"policy": "refunds", "action": {"name": "refund"}}
    cases = [
        {"name": "wrong 🙂", "request": request, "expect": "approve"},
        {"name": "broken", "request": request, "expect": {"outcome": "ask", "rules": ["large"]}},
        {"name": "right", "request": request, "expect": {"outcome": "ask", "roles": ["finance"]}},
    ]
    done = run_cases(json.dumps({"cases": cases}, indent="\t"), name="cases.json")
    assert done.exit_code == 1
    for words in (
        "wrong 🙂",
        "expected approve, found ask",
        "expected [large], found []",
        "1 passed",
    ):
        assert words in done.stdout


def test_a_case_can_fix_the_clock_and_keeps_every_digit():
    request = "{action: {name: a}, snapshot: {observed_at: 2026-01-31T08:59:00Z}}"
    close = "{action: {name: refund, arguments: {amount: 100.00000000000000000001}}, "
    close += "snapshot: {observed_at: 2026-01-31T08:59:00Z}}"
    text = f"""
policy: refunds
now: 2026-01-31T09:00:00Z
cases:
  - {{name: fresh, request: {request}, expect: approve}}
  - {{name: stale, request: {request}, expect: ask, now: 2026-01-31 10:00}}
  - {{name: not rounded, request: {close}, expect: ask}}
"""
    done = run_cases(text, "--json", config=f"{CONFIG}    checks: {{max_snapshot_age: 5m}}\n")
    assert done.rows[-1] == {"kind": "summary", "passed": 3, "failed": 0}


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (None, "holds no case"),
        ("", "cases: must not be empty"),
        ("{name: a, request: R}", r"line 2: cases\[0\].expect: this is required"),
        ("{name: a, request: R, expect: {}}", "outcome: this is required"),
        ("{name: a, request: R, expect: {outcome: ask, teir: 3}}", "did you mean 'tier'"),
        ("{name: a, request: R, expect: {outcome: ask, rules: }}", "rules: has no value"),
        ("{name: a, request: {}, expect: fail}", "needs one of options"),
        ("{name: a, request: R, expect: ask}, {name: a, request: R, expect: ask}", "two cases"),
    ],
)
def test_a_file_that_tests_nothing_is_an_error(case, problem):
    text = "" if case is None else f"policy: refunds\ncases: [{case}]"
    with pytest.raises(ConfigError, match=problem):
        run_cases(text.replace("R", "{action: {name: a}}"))


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server.url
    server.kill()


@pytest.fixture
def store(redis_url, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", redis_url)
    with closing(Store(redis_url)) as store:
        store.call("FLUSHALL")
        yield store


def happen(store, action, minute, *then, config=CONFIG, reviewed=None, pick=None, **request):
    """Store a decision as workers would, with the real pauses, denials and limits.

    Each of `then` is "approve", "deny", an edited action, or a new reply from the model.
    """
    Path("old.yaml").write_text(config)
    policy, at = load_policies("old.yaml")["refunds"], START + timedelta(minutes=minute)
    done = first = steps.submit(Request(policy="refunds", action=action, **request), at)
    done, commands = done.then(steps.propose(done.decision, policy, at)), []
    at = START + timedelta(minutes=reviewed or minute)
    ann = Person("ann", "cli")
    for answer in (None, *then):
        if answer in ("approve", "deny"):
            done = done.then(getattr(answers, answer)(done.decision, ann, at))
        elif answer and "action" in answer:
            done, pick = (
                done.then(answers.send_back(done.decision, ann, at, feedback="No.")),
                answer,
            )
        elif answer:
            done = done.then(answers.modify(done.decision, ann, at, action=Action(**answer)))
        if done.decision.status == "selecting":
            reply = Reply(json.dumps(pick))
            done = done.then(select(done.decision, policy, at, model="m", reply=reply))
        if done.decision.status == "reviewing":
            reading = read_shared(store, done.decision, at, charges(policy, done.decision))
            earlier, _ = read_precedents(store, done.decision, at, store.find)
            shared = recall(policy, done.decision, earlier, reading.shared, NOTHING)
            done = done.then(steps.approve(done.decision, policy, at, shared))
            commands += reading.charge if takes_room(done.decision) else []
        at += timedelta(minutes=2)
    blank = Record(format=FORMAT, version=0, decision=first.decision)
    record = follow(blank, done.decision, at, stepped=True)
    assert store.save(None, Write(record, done.events, commands=commands))
    return done.decision


def replay(config, *flags):
    """Each change as its kind and its decision's id, and the summary."""
    done = signoff("policy", "replay", "--json", *flags, config=config)
    assert done.exit_code == 0, done.stderr
    return [(row["kind"], row["id"]) for row in done.rows[:-1]], done.rows[-1]


def touched(config):
    """The same rules under another fingerprint."""
    return f"{config}    instructions: Be kind.\n"


def test_replay_names_each_change_and_the_approvers_load(store):
    happen(store, refund(5), 0)
    approved = happen(store, refund(200), 1, "approve")
    edited = happen(store, refund(300), 2, refund(250), "approve")
    denied = happen(store, refund(400, iban="NO9386011117947"), 3, "deny")
    huge = happen(store, refund(5000), 4, "approve")
    purge = happen(store, {"name": "purge"}, 5)
    blocked = happen(store, None, 6, options=[{"name": "purge"}])
    wipe = happen(store, {"name": "wipe"}, 7)
    new = LAX.replace('"purge"', '"wipe"').replace("tier: 3", "role: legal")

    changes, summary = replay(new)

    assert changes == [
        ("no_longer_asked", approved.id),
        ("edited_now_approved", edited.id),
        ("denied_now_approved", denied.id),
        ("other_approvers", huge.id),
        ("forbidden_now_approved", purge.id),
        ("unblocked", blocked.id),
        ("now_denied", wipe.id),
    ]
    assert summary["load"] == {
        "finance": {"before": 4, "after": 1},
        "legal": {"before": 0, "after": 1},
    }
    shown = signoff("policy", "replay", config=new).stdout
    assert re.search(r"d[0-9a-f]{19}", shown)[0] == denied.id
    assert "NO93" not in shown
    assert replay(CONFIG.replace("refunds", "returns"))[1]["policies_gone"] == {"refunds": 7}


def test_replay_tries_an_edit_that_people_denied(store):
    denied = happen(store, refund(5000), 0, refund(500), "deny")
    happen(store, refund(6000), 1, refund(50), "deny")  # Asked only because it was an edit.
    assert replay(LAX)[0] == [("denied_now_approved", denied.id)]


def test_replaying_the_same_rules_reports_no_change_whatever_happened(store):
    config = f"{CONFIG}      - {{name: odd, when: 'action.arguments.amount == 777', role: legal}}\n"
    config += "    checks: {max_snapshot_age: 1m, min_confidence: 0.5}\n"

    def add(action, minute, *then, **more):
        seen = {"observed_at": START + timedelta(minutes=minute)}
        more = {"snapshot": seen, "rationale": {"confidence": 0.9}, **more}
        return happen(store, action, minute, *then, config=config, **more)

    assert add(refund(1), 0).approved
    assert add(refund(2), 1, "deny", reviewed=5).tier == 3
    assert add(refund(2), 10).repeats
    assert add(refund(2), 10, on_behalf_of="kim").evaluation.causes == ("denied_before",)
    pause(store, Pause(policy="refunds", reason="audit"))
    assert add(refund(3), 11, "deny").decided_by
    assert add(refund(4), 12, refund(5), "deny").changes
    resume(store, Pause(policy="refunds"))
    assert len(add(refund(500), 13, refund(777)).requirements.needs) == 2
    assert add(refund(600), 14, refund(7), "deny").decided_by
    sure = {"action": refund(9), "rationale": {"confidence": 0.9}}
    for doubt in ({"confidence": 0.1}, {"confidence": 0.9, "risk": {"impact": "high"}}):
        pick = {"action": refund(8), "rationale": doubt}
        assert add(None, 15, sure, "approve", options=[{"name": "refund"}], pick=pick).changes

    changes, summary = replay(touched(config))

    assert (changes, summary["replayed"]) == ([], 10)
    assert summary["load"] == {"finance": {"before": 8, "after": 8}}


def test_replay_fills_limits_again_in_the_order_of_review(store):
    add = partial(happen, store, config=limited(2))
    early = add(refund(1), 1, agent="a"), add(refund(2), 2, agent="b")
    slow = add(refund(3), 0, reviewed=3, agent="a")
    last = add(refund(4), 4, agent="a")
    assert add(refund(5), 61, agent="a").approved
    assert [slow.status, last.status] == ["waiting", "waiting"]

    assert replay(touched(limited(2)))[0] == []
    assert replay(limited(1))[0] == [("now_asked", early[1].id)]
    assert replay(limited(3))[0][0] == ("no_longer_asked", slow.id)
    assert replay(limited(2, ", per: agent"))[0][0] == ("no_longer_asked", slow.id)
    assert replay(CONFIG)[0] == [("no_longer_asked", slow.id), ("no_longer_asked", last.id)]


def test_a_new_limit_counts_what_the_filters_leave_out(store):
    happen(store, refund(60), 0, agent="a")
    second = happen(store, refund(60), 10, agent="b")
    since = (START + timedelta(minutes=5)).isoformat()
    for flags in (("--since", since), ("--agent", "b")):
        changes, summary = replay(limited(100, ", sum: amount"), *flags)
        assert (changes, summary["replayed"]) == ([("now_asked", second.id)], 1)


def test_a_limit_that_expired_history_had_filled_is_no_change(store):
    first, held = (happen(store, refund(n), n, config=limited(1)) for n in (1, 2))
    store.purge(first.id)
    assert held.status == "waiting"
    assert replay(limited(1))[0] == []


def test_replay_goes_past_a_damaged_record_and_says_so(store):
    damaged, denied = happen(store, refund(5), 0), happen(store, refund(500), 1, "deny")
    store.call("HSET", keys.decision(damaged.id), "record", "{")
    done = signoff("policy", "replay", "--json", config=LAX)
    assert (done.exit_code, done.rows[0]["id"], done.rows[-1]["unreadable"]) == (1, denied.id, 1)
    assert damaged.id in done.stderr


def test_replay_goes_past_an_edited_decision_whose_trail_is_damaged(store):
    Path("signoff.yaml").write_text(CONFIG)
    policy, request = load_policies("signoff.yaml")["refunds"], {"action": refund(500)}
    trail = keys.audit(history.play(store, policy, request, START, Action(**refund(200))).id)
    asked = json.loads(store.call("LINDEX", trail, 2))
    store.call("LSET", trail, 2, json.dumps(asked | {"details": {"causes": 5}}))

    done = signoff("policy", "replay", "--json")
    assert (done.exit_code, done.rows[-1]["unreadable"]) == (1, 1)


def test_replay_writes_nothing_and_calls_nobody(tmp_path):
    with Stack(tmp_path, history.CONFIG) as stack:
        history.seed(stack.url, stack.config_file, 250)
        Path("new.yaml").write_text(history.CONFIG.replace("00'", "000'"))
        stack.redis.config_resetstat()

        done = stack.cli("policy", "replay", "--config", "new.yaml", "--json")

        used = {name.removeprefix("cmdstat_") for name in stack.redis.info("commandstats")}
        used = {name for name in used if not name.startswith(("config", "client", "hello"))}
        used -= {"command|info", "eval", "evalsha"}  # What a script calls is counted too.
        reads = {"hget", "hstrlen", "llen", "lrange", "time", "zlexcount", "zrangebylex"}
        assert {"hget"} <= used <= reads | {"hexists"}
        assert done.rows[-1]["changes"]["denied_now_approved"] > 0
        assert (stack.claude.requests, stack.slack.calls) == ([], [])


def test_a_broken_configuration_is_one_line_and_exit_2(tmp_path):
    Path("new.yaml").write_text(CONFIG.replace("mask", "maks"))
    done = run_cli(
        "policy", "replay", "--config", "new.yaml", env=clean_environment(), cwd=tmp_path
    )
    assert done.returncode == 2
    assert done.stderr.startswith("error: new.yaml, line 7: policies.refunds.maks")


def test_eval_shows_the_default_that_a_rule_read():
    schema = {"type": "object", "properties": {"amount": {"type": "number", "default": 500}}}
    options = [{"name": "refund", "parameters": schema}]
    [trial] = evaluate("--json", options=options, action={"name": "refund"}).rows
    assert trial["action"]["arguments"] == {"amount": 500}
    assert trial["rules"][1]["outcome"] == "matched"
    assert trial["rules"][1]["values"]["action.arguments.amount"] == 500


def test_a_file_of_cases_is_read_as_a_configuration_is():
    start = "x-case: &case {name: a, request: {policy: refunds, action: {name: purge}}}\n"
    assert run_cases(start + "cases: [{<<: *case, expect: deny}]").exit_code == 0
    for case, problem in [("expect: ask, expect: deny", "duplicate"), ("expect: ! deny", "quotes")]:
        with pytest.raises(ConfigError, match=problem):
            run_cases(start + f"cases: [{{<<: *case, {case}}}]")


def test_a_worker_asks_about_a_wrong_type_and_reads_past_a_nul(tmp_path):
    config = CONFIG + r"""      - {name: rm, when: 'facts.cmd.matches(r"\brm\b")', deny: Never.}"""
    with Stack(tmp_path, config, slack=False) as stack:
        stack.worker()

        def submit(amount, cmd):
            snapshot = {"facts": {"cmd": cmd}}
            return stack.submit("refunds", "refund", {"amount": amount}, snapshot=snapshot)

        assert stack.ended(submit(5, "ls\0é")).status == "approved"
        assert stack.ended(submit(6, "ls\0rm")).status == "denied"
        assert stack.waiting(submit("5", "ls")).evaluation.rules[0].outcome == "broken"
