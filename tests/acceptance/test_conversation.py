"""Modify, Explain, quorum, escalation and masking, through real workers and signed payloads."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.claude_server import question
from tests.support.deciding import requiring
from tests.support.stack import SIGNOFF, Stack
from tests.support.waiting import until

ALICE, BOB, CAROL, DIRECTOR, BOSS = "U01ALICE", "U02BOB", "U03CAROL", "U09DIRECTOR", "U07BOSS"
CONFIG = """
roles:
  finance: [U01ALICE, U02BOB, U03CAROL]
  auditors: [ida]
  directors: [U09DIRECTOR]
  bosses: [U07BOSS]
  oncall: [S0ONCALL]
  unreadable: [S0MISSING]
people:
  alice: [U01ALICE]
policies:
  refunds: &refunds
    chooser: llm
    mask: [card_number]
    rules:
      - {name: no-purge, when: 'action.name == "purge"', deny: Never.}
      - name: absurd
        when: action.name == "refund" && action.arguments.amount > 1000000
        deny: Absurd.
      - {name: small, when: 'action.name == "refund"', tier: 1}
      - {name: large, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
      - {name: huge, when: 'action.name == "refund" && action.arguments.amount > 10000', tier: 4}
      - {name: note, when: 'action.name == "note"', tier: 2}
    approval: {channel: C0REFUNDS, role: finance, override_role: bosses}
    escalation: {channel: C0LEADS, role: directors}
  pair:
    <<: *refunds
    chooser: first
    approval: {channel: C0PAIR, role: finance, quorum: 2, override_role: bosses}
  brief: {approval: {channel: C0BRIEF, role: finance, timeout: 5s}}
  lenient: {approval: {channel: C0BRIEF, role: finance, timeout: 6s, on_timeout: approve}}
  nagging:
    approval:
      {channel: C0NAG, role: finance, remind_every: 1s, escalate_after: 5s, escalate_to: directors}
  audited: {approval: {role: auditors}}
  grouped: {approval: {channel: C0GROUP, role: oncall}}
  lost: {approval: {channel: C0GROUP, role: unreadable}}
  checked:
    default_tier: 1
    checks: {required_facts: [order_id]}
    approval: {channel: C0CHECKED, role: finance}
"""
OPTIONS = [
    {
        "name": "refund",
        "parameters": {
            "type": "object",
            "properties": {
                "amount": {"type": "number", "minimum": 1},
                "method": {"enum": ["card", "bank"]},
                "notify": {"type": "boolean"},
            },
            "required": ["amount"],
        },
    },
    {
        "name": "credit",
        "description": "Give store credit",
        "parameters": {"properties": {"amount": {"type": "number"}}, "required": ["amount"]},
    },
    {"name": "ship", "parameters": {"properties": {"to": {"type": "string"}}, "required": ["to"]}},
    {"name": "purge"},
]
FEEDBACK = "Or describe the change"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, SIGNOFF_LOG_LEVEL="debug") as stack:
        stack.slack.groups["S0ONCALL"] = [CAROL]
        yield stack.start()
        assert '"level": "error"' not in stack.logs


def refund(stack, policy="refunds", **request):
    return stack.ask(policy, "refund", {"amount": 500}, options=OPTIONS, **request)


def modify(stack, card, values, by=ALICE):
    return stack.user(by).submit(stack.user(by).open(card, "Modify"), values)


def test_an_edit_starts_a_round_that_shows_the_change_and_kills_the_old_buttons(stack):
    decision, first = refund(stack)
    dialog = stack.user(ALICE).open(first, "Modify")
    kinds = {label: field["type"] for label, field in dialog.fields.items()}
    assert kinds == {
        "amount": "number_input",
        "method": "static_select",
        "notify": "static_select",
        "Action": "static_select",
        FEEDBACK: "plain_text_input",
    }
    assert dialog.fields["amount"]["initial_value"] == "500"
    assert "purge" not in json.dumps(dialog.fields["Action"])

    stack.user(ALICE).submit(dialog, {"amount": "49.90", "method": "bank", "notify": "false"})

    second = stack.card(decision, round=2)
    assert "amount: 500 → 49.90" in second.text
    assert not stack.slack.cards(decision.id)[0].buttons
    stack.user(BOB).click(first, "Approve")
    stack.slack.told(BOB, "That was round 1")
    assert stack.status(decision) == "waiting"

    stack.user(BOB).click(second, "Approve")
    answer = stack.ended(decision)
    assert '{"amount":49.90,"method":"bank","notify":false}' in answer.action.to_json()
    assert (answer.tier, answer.round, answer.modified_by) == (3, 2, (ALICE,))
    assert answer.changes[0].before.arguments == {"amount": 500}
    assert answer.reason == f"approved by {BOB}, as modified by {ALICE}"


def test_untouched_values_keep_their_type_and_every_digit(stack):
    kept = '"id":12345678901234567890,"rate":0.12345678901234567890123,"whole":5.0,"zip":"007"'
    kept += ',"none":null,"blank":"","padded":" a ","list":[1.10,{}]'
    request = '{"policy":"refunds","action":{"name":"x","arguments":{"n":1,' + kept + "}}}"
    decision = stack.client.get(stack.cli("submit", "-", "--json", input=request).rows[0]["id"])
    modify(stack, stack.card(decision), {"n": "2"})
    assert '{"n":2,' + kept + "}" in stack.waiting(decision, round=2).action.to_json()


@pytest.mark.parametrize(
    ("values", "errors"),
    [
        ({"amount": "abc"}, {"amount": "amount must be a number, such as 49.90"}),
        ({"amount": "NaN"}, {"amount": "amount must be a number, such as 49.90"}),
        ({"amount": "0"}, {"amount": "amount must be at least 1"}),
        ({"amount": None}, {"amount": "amount is required"}),
        ({}, {FEEDBACK: "nothing was changed"}),
        (
            {"amount": "5", FEEDBACK: "less"},
            {FEEDBACK: "Either edit the fields or describe the change, not both."},
        ),
    ],
)
def test_an_invalid_value_comes_back_on_its_field(stack, values, errors):
    decision, card = refund(stack)
    assert modify(stack, card, values).errors == errors
    assert stack.client.get(decision.id).round == 1


def test_an_edit_into_tier_4_needs_the_tier_4_approvers(stack):
    decision, card = refund(stack)
    modify(stack, card, {"amount": "50000"})

    escalated = stack.card(decision, round=2)
    assert escalated.channel == "C0LEADS"
    assert list(escalated.buttons) == ["Approve", "Deny", "Explain more"]
    stack.user(ALICE).click(escalated, "Approve")
    stack.slack.told(ALICE, "needs the role directors")
    overriding = stack.cli("approve", decision.id, "--as", BOSS, "--override", "--reason", "now")
    assert "allows no override" in overriding.stderr
    assert (
        "cannot be modified"
        in stack.cli("modify", decision.id, "--as", DIRECTOR, "--say", "x").stderr
    )

    stack.user(DIRECTOR).click(escalated, "Approve")
    assert (stack.ended(decision).status, stack.ended(decision).tier) == ("approved", 4)


def test_an_edit_under_a_deny_rule_is_denied(stack):
    decision, card = refund(stack)
    modify(stack, card, {"amount": "2000000"})
    assert stack.ended(decision).reason == "Absurd. (rule 'absurd')"
    assert "Absurd." in stack.ended_card(decision).text


def test_an_edit_down_by_one_of_a_quorum_still_needs_both(stack):
    decision, card = refund(stack, "pair")
    stack.user(BOB).click(card, "Approve")
    modify(stack, card, {"amount": "5"})

    second = stack.card(decision, round=2)
    assert "0 of 2 from finance" in second.text
    stack.user(ALICE).click(second, "Approve")
    assert stack.status(decision) == "waiting"
    stack.user(BOB).click(second, "Approve")
    assert stack.ended(decision).decided_by == (ALICE, BOB)


def test_a_substitute_keeps_shared_arguments_and_asks_for_the_rest(stack):
    decision, card = refund(stack)
    modify(stack, card, {"Action": "credit"})
    second = stack.card(decision, round=2)
    assert "action: refund → credit" in second.text
    assert stack.waiting(decision, round=2).action.arguments == {"amount": 500}

    page = modify(stack, second, {"Action": "ship"}).view
    assert list(page.fields) == ["to"]
    stack.user(ALICE).submit(page, {"to": "Oslo"})

    assert stack.waiting(decision, 3).action.model_dump() == {
        "name": "ship",
        "arguments": {"to": "Oslo"},
    }
    assert "Modify" not in stack.card(decision, round=3).buttons


def test_an_edit_on_the_first_page_survives_to_the_substitutes_page(stack):
    fields = {"to": {"type": "string"}, "amount": {"type": "number"}}
    wire = {"name": "wire", "parameters": {"properties": fields, "required": list(fields)}}
    decision, card = stack.ask("refunds", "refund", {"amount": 500}, options=[*OPTIONS, wire])
    page = modify(stack, card, {"amount": "50", "Action": "wire"}).view
    stack.user(ALICE).submit(page, {"to": "Oslo"})
    assert stack.waiting(decision, 2).action.arguments == {"to": "Oslo", "amount": 50}


def test_no_value_moves_to_another_argument_on_the_substitutes_page(stack):
    text = {"type": "string"}
    options = [
        {"name": "refund", "parameters": requiring(order=text, customer=text, amount={})},
        {"name": "store_credit", "parameters": requiring(customer=text, order=text, note=text)},
    ]
    arguments = {"order": "A-1", "customer": "Eve", "amount": 500}
    decision, card = stack.ask("refunds", "refund", arguments, options=options)
    page = modify(stack, card, {"Action": "store_credit"}).view
    stack.user(ALICE).submit(page, {"note": "Hi"})
    expected = {"customer": "Eve", "order": "A-1", "note": "Hi"}
    assert stack.waiting(decision, 2).action.arguments == expected


def test_free_text_goes_to_the_model_and_its_new_proposal_returns_to_a_person(stack):
    smaller = {"action": {"name": "refund", "arguments": {"amount": 5}}, "reasoning": "As asked."}
    stack.claude.script("only the postage", smaller)
    decision, card = refund(stack)

    modify(stack, card, {FEEDBACK: "Refund only the postage"})

    second = stack.card(decision, round=2)
    assert "Asked for: Refund only the postage" in second.text
    assert "amount: 500 → 5" in second.text
    assert '"amount":500' in question(stack.claude.calls("only the postage")[0])
    assert stack.waiting(decision, round=2).tier == 3


def test_without_a_model_free_text_denies_and_reaches_the_agent(stack):
    decision, card = refund(stack, "pair")
    modify(stack, card, {FEEDBACK: "Try a voucher"})
    answer = stack.ended(decision)
    assert (answer.status, answer.instead) == ("denied", "Try a voucher")


@pytest.mark.parametrize(("button", "values"), [("Deny", {}), ("Modify", {"amount": "7"})])
def test_a_dialog_from_an_earlier_round_or_past_the_deadline_changes_nothing(stack, button, values):
    late, card = refund(stack, "brief")
    late_dialog = stack.user(BOB).open(card, button)
    stale, card = refund(stack)
    stale_dialog = stack.user(BOB).open(card, button)
    modify(stack, card, {"amount": "400"})
    stack.waiting(stale, round=2)
    stack.ended(late)

    assert "That was round 1" in stack.user(BOB).submit(stale_dialog, values).view.text
    assert "expired" in stack.user(BOB).submit(late_dialog, values).view.text
    assert stack.waiting(stale, round=2).action.arguments == {"amount": 400}
    assert stack.status(late) == "expired"


def test_one_person_is_one_vote_under_any_of_their_names(stack):
    decision, card = refund(stack, "pair")
    stack.user(ALICE).click(card, "Approve")
    stack.user(ALICE).click(card, "Approve")
    stack.slack.told(ALICE, "already approved this")
    assert "already approved this" in stack.cli("approve", decision.id, "--as", "Alice").stderr
    assert f"<@{ALICE}>" in stack.slack.card(decision.id, text="1 of 2 from finance").text

    stack.user(BOB).submit(stack.user(BOB).open(card, "Deny"), {})
    assert stack.ended(decision).status == "denied"


def test_people_racing_for_the_last_vote_make_one_ending(stack):
    with ThreadPoolExecutor() as pool:
        for _ in range(5):
            decision, card = refund(stack, "pair")
            stack.user(ALICE).click(card, "Approve")
            list(
                pool.map(lambda who, c=card: stack.user(who).click(c, "Approve"), [BOB, CAROL] * 2)
            )
            assert len(stack.ended(decision).decided_by) == 2
            assert [event["kind"] for event in stack.events(decision)].count("approved") == 1


def test_the_person_that_the_agent_works_for_cannot_approve(stack):
    decision, card = refund(stack, on_behalf_of="alice")
    stack.user(ALICE).click(card, "Approve")
    stack.slack.told(ALICE, "on your behalf")
    assert stack.status(decision) == "waiting"


def test_an_override_settles_tier_3_alone_with_a_reason(stack):
    decision, card = refund(stack, "pair")
    stack.user(ALICE).click(card, "Override")
    stack.slack.told(ALICE, "Only the role bosses")
    dialog = stack.user(BOSS).open(card, "Override")
    assert stack.user(BOSS).submit(dialog, {"Reason": " "}).errors

    stack.user(BOSS).submit(dialog, {"Reason": "The customer is on the phone"})

    assert stack.ended(decision).status == "approved"
    [event] = [event for event in stack.events(decision) if event["kind"] == "override"]
    assert (event["actor"], "on the phone" in event["reason"]) == (BOSS, True)


def test_reminders_go_to_the_thread_and_escalation_lets_a_second_role_answer(stack):
    decision, card = refund(stack, "nagging")
    stack.user(DIRECTOR).click(card, "Approve")
    stack.slack.told(DIRECTOR, "needs the role finance")

    def said(word):
        return next((m.text for m in stack.slack.thread(card) if word in m.text), None)

    assert f"<@{ALICE}>" in until(lambda: said("Reminder"))
    assert f"<@{DIRECTOR}>" in until(lambda: said("Escalated"))
    stack.user(DIRECTOR).click(card, "Approve")
    answer = stack.ended(decision)
    assert (answer.status, answer.expires_at) == ("approved", decision.expires_at)


def test_a_user_group_is_resolved_once_and_an_unreadable_one_admits_nobody(stack):
    decision, card = refund(stack, "grouped")
    stack.user(BOB).click(card, "Approve")
    assert stack.cli("approve", decision.id, "--as", "S0ONCALL").returncode == 1
    stack.user(CAROL).click(card, "Approve")
    assert stack.ended(decision).decided_by == (CAROL,)
    assert [call.method for call in stack.slack.calls].count("usergroups.users.list") == 1

    decision, card = refund(stack, "lost")
    stack.user(CAROL).click(card, "Approve")
    stack.slack.told(CAROL, "could not say who is in the user group S0MISSING")
    assert stack.status(decision) == "waiting"


def test_a_time_out_approves_only_if_the_card_arrived_and_nobody_objected(stack):
    stack.slack.fail("chat.postMessage", "channel_not_found", marker="never-seen")
    unseen = stack.submit("lenient", "refund", goal="never-seen")
    silent, _ = refund(stack, "lenient")
    doubted, card = refund(stack, "lenient")
    stack.user(ALICE).open(card, "Deny")

    assert [stack.ended(d).status for d in (silent, doubted, unseen)] == [
        "approved",
        "expired",
        "expired",
    ]
    assert "timeout" in [event["kind"] for event in stack.events(silent)]
    assert stack.ended(silent).decided_by == ()


def test_tier_2_approves_and_posts_a_notice_without_buttons(stack):
    decision = stack.ended(stack.submit("refunds", "note", {"text": "hello"}))
    assert (decision.status, decision.tier) == ("approved", 2)
    assert "Approved automatically" in stack.ended_card(decision).text


def test_a_failed_check_asks_and_is_the_first_thing_on_the_card(stack):
    _, card = stack.ask("checked", "refund")
    assert (
        card.blocks[1]["text"]["text"]
        == "⚠ The completeness check failed: the fact order_id is missing"
    )


def test_explain_shows_the_record_invents_nothing_and_leaves_the_deadline(stack):
    rationale = {"confidence": 0.8, "risks": ["A second claim"], "confidence_limits": ["No photo"]}
    snapshot = {"facts": {"paid": 500}}
    decision, card = refund(stack, reasoning="It was lost.", rationale=rationale, snapshot=snapshot)
    calls = len(stack.claude.requests)

    text = stack.user(ALICE).open(card, "Explain more").text

    for shown in ("It was lost.", "paid: 500", "large: tier 3", "compliance: passed", "80%"):
        assert shown in text
    for shown in ("A second claim", "No photo", "credit: Give store credit", "purge: Never."):
        assert shown in text
    assert not any(absent in text for absent in ("Benefits", "Mitigations", "Sources", "Supports"))
    assert stack.client.get(decision.id).expires_at == decision.expires_at
    assert len(stack.claude.requests) == calls
    assert "A second claim" in stack.cli("explain", decision.id).stdout

    stack.slack.fail("views.open", "expired_trigger_id", marker="A second claim")
    stack.user(CAROL).click(card, "Explain more")
    stack.slack.told(CAROL, "A second claim")


def test_masked_values_reach_only_the_agent_through_an_edit_and_a_replan(stack):
    secrets = ["hunter2-hunter2", "4111111111111111", "sk-deep-secret", "fact-token-123"]
    arguments = {
        "amount": 500,
        "PassWord": secrets[0],
        "cardNumber": int(secrets[1]),
        "extra": {"note": "a", "headers": [{"X-Api-Key": secrets[2]}]},
        "url": f"https://example.invalid/?key={secrets[2]}",
    }
    decision, card = stack.ask(
        "refunds",
        "refund",
        arguments,
        goal=f"Use {secrets[0]}",
        reasoning=f"The card is {secrets[1]}",
        snapshot={"facts": {"session": {"access_token": secrets[3]}}},
    )
    assert "PassWord: [masked]" in card.text
    stack.user(ALICE).open(card, "Explain more")
    edited = '{"note": "b", "headers": [{"X-Api-Key": "[masked]"}]}'
    modify(stack, card, {"amount": "400", "extra": edited})

    def replan(body):
        review = question(body).split("<review>")[1].split("</review>")[0]
        action = json.loads(review)[-1]["proposed"]
        action["arguments"].update(amount=300, PassWord="invented by the model")
        return {"action": action, "reasoning": "Less."}

    stack.claude.script("three hundred", replan)
    modify(stack, stack.card(decision, round=2), {FEEDBACK: "Make it three hundred"})
    stack.user(BOB).click(stack.card(decision, round=3), "Approve")

    expected = {**arguments, "amount": 300, "extra": {**arguments["extra"], "note": "b"}}
    assert stack.ended(decision).action.arguments == expected
    stack.ended_card(decision)
    everywhere = json.dumps(
        [[call.params for call in stack.slack.calls], stack.claude.requests, stack.events(decision)]
    )
    everywhere += stack.logs + stack.cli("show", decision.id).stdout
    everywhere += stack.cli("explain", decision.id, "--json").stdout
    assert [secret for secret in secrets if secret in everywhere] == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "<>&" * 3400},
        {f"argument_{n}": f"value {n} " * 12 for n in range(60)},
        {"text": "<!channel> <@U01ALICE> <https://example.invalid|docs> ``` *bold*"},
        {"text": "日本語" * 1500},
    ],
    ids=["escapes", "sixty", "markup", "wide"],
)
def test_awkward_arguments_fit_ping_nobody_and_are_whole(stack, arguments):
    decision = stack.submit(
        "refunds", "send", arguments, goal="<!here>" * 500, reasoning="&" * 9000
    )
    card = stack.slack.card(decision.id, button="Approve").copy()

    sections = [block for m in (card, *stack.slack.thread(card)) for block in m.blocks]
    joined = "".join(b["text"]["text"] for b in sections if b["type"] == "section" and "text" in b)
    whole = joined.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert all(f"{name}: {value}" in whole.replace('"', "") for name, value in arguments.items())
    stack.user(ALICE).open(card, "Modify")
    stack.user(ALICE).click(card, "Approve")
    stack.ended_card(decision)

    sent = json.dumps(
        [call.params for call in stack.slack.calls if call.method.startswith("chat.")]
    )
    assert not any(live in sent for live in ("<!channel", "<!here", "<https"))
    assert stack.slack.violations == []


def test_invisible_characters_are_spelled_out(stack):
    _, card = stack.ask("refunds", "pay\u200b", {"to": "a\u202eb\u200d", "x\ny: 1": "z\nw: 2"})
    for shown in (r'"pay\u200b"', r'to: "a\u202eb\u200d"', r'"x\ny: 1": (2 lines)'):
        assert shown in card.text


def test_arguments_too_long_even_for_the_thread_withhold_approve(stack):
    decision, card = stack.ask("refunds", "send", {"text": "x" * 300_000 + "END"})
    assert not {"Approve", "Override"} & card.buttons.keys()
    assert f"signoff approve {decision.id}" in card.text
    assert "".join(stack.cli("show", decision.id).stdout.split()).count("x" * 300_000 + "END") == 1


def test_the_command_line_can_edit_substitute_and_send_back(stack):
    stack.claude.script("by half", {"action": {"name": "credit", "arguments": {"amount": 25}}})
    decision, _ = refund(stack)
    typo = stack.cli("modify", decision.id, "--as", "alice", "--set", "amout=50")
    assert "did you mean 'amount'?" in typo.stderr

    stack.cli("modify", decision.id, "--as", "alice", "--action", "credit", "--set", "amount=50")
    assert stack.waiting(decision, 2).action.model_dump() == {
        "name": "credit",
        "arguments": {"amount": 50},
    }
    assert "round 1" in stack.cli("approve", decision.id, "--as", BOB, "--round", 1).stderr
    stack.cli("modify", decision.id, "--as", BOB, "--say", "Cut it by half")
    assert stack.waiting(decision, round=3).modified_by == ("alice", BOB)


def test_the_inbox_goes_through_what_waits_for_one_person_and_stops_at_end_of_input(stack):
    first, second, third = (stack.ask("refunds", "refund", {"amount": n})[0] for n in [20_000] * 3)

    done = stack.cli("inbox", "--as", DIRECTOR, input="what\ne\na\nd\nToo much\nAsk first\n")

    assert "Rules that applied" in done.stdout
    assert [stack.status(d) for d in (first, second, third)] == ["approved", "denied", "waiting"]
    assert stack.client.get(second.id).instead == "Ask first"


def test_the_inbox_passes_over_what_has_ended_and_comes_back_to_an_edit(stack):
    shown, unseen, kept = (
        stack.waiting(stack.submit("audited", "pay", {"n": n})) for n in range(3)
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*SIGNOFF, "inbox", "--as", "ida"]
    with subprocess.Popen(command, env=stack.env, text=True, **pipes) as inbox:
        assert any(shown.id in line for line in inbox.stdout)
        for decision in (shown, unseen):
            stack.client.cancel(decision.id)
        said, _ = inbox.communicate("a\nm\n\n7\na\n", timeout=40)

    assert unseen.id not in said
    assert stack.ended(kept).action.arguments == {"n": 7}


def test_the_inbox_takes_indentation_several_lines_empty_text_and_one_part(stack):
    arguments = {"code": "x = 1", "body": "Hi", "note": "a", "draft": {"to": ["ann"], "n": 1}}
    decision = stack.waiting(stack.submit("audited", "send", arguments))
    keys = 'm\n\n    x = 1\n"""\nHi,\n\nBye\n"""\n""\ndraft.to[0]=eve\na\n'

    said = stack.cli("inbox", "--as", "ida", input=keys).stdout

    assert "│ Bye" in said
    assert stack.ended(decision).action.arguments == {
        "code": "    x = 1",
        "body": "Hi,\n\nBye",
        "note": "",
        "draft": {"to": ["eve"], "n": 1},
    }
