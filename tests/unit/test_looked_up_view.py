"""What an approver reads of lookups, rules and rechecks, and what an agent cannot do to that."""

import html
import json

import pytest

from signoff import Action, Policy
from signoff.channels.slack import card, digest, explain
from signoff.channels.slack.posting import Posting
from signoff.channels.view import grounds, masked_copy, view_of
from signoff.machine import answers, steps
from signoff.machine.recheck import recheck
from signoff.policies.known import in_process
from signoff.policies.lookups import look_up
from signoff.schemas.request import admit
from signoff.schemas.values import dumps
from tests.support.cards import ANN, in_show, in_slack
from tests.support.deciding import NOW
from tests.support.slack_limits import check_message, check_view
from tests.support.slack_surfaces import Message, View

HEADING = "Looked up by Signoff"
BOOKING = {"cabin": "basic_economy", "iban": "NO9386011117947", "seats": 2}
everywhere = pytest.mark.parametrize("read", [in_slack, in_show])


def source(value, *critical):
    def call():
        if isinstance(value, Exception):
            raise value
        return value

    return {"call": call, "critical": critical}


def policy(lookups=None, **more):
    approval = {"channel": "C1", "role": "finance", "override_role": "finance"}
    return Policy(roles={"finance": ["ann"]}, approval=approval, lookups=lookups or {}, **more)


def known(under, decision):
    return look_up(under, decision.request, decision.action, NOW, in_process())


def judged(under, arguments=None, **request):
    action = {"name": "change", "arguments": arguments or {"id": 7}}
    decision = steps.submit(admit({"policy": "p", "action": action, **request}), NOW).decision
    decision = steps.propose(decision, under, NOW).decision
    return steps.approve(decision, under, NOW, known=known(under, decision)).decision


def rechecked(decision, under):
    return recheck(decision, under, NOW, known(under, decision), new_policy=True).decision


def explained(decision):
    """The dialog's text without the card, and that of the messages that stand in for it."""
    asked = explain.question(decision, Posting(), None)
    check_view(dialog := explain.explanation(decision, asked))
    messages = explain.as_messages(decision, asked)
    for blocks in messages:
        check_message("text", blocks)
    dialog["blocks"] = dialog["blocks"][: -len(asked)]
    return View(dialog).text, "\n".join(Message("C1", "1", one, "").text for one in messages)


def part(decision):
    """The lines that the card has under the heading."""
    blocks = card.draw(card.lay_out(decision))
    check_message("text", blocks)
    heading = {"type": "mrkdwn", "text": f"*{HEADING}*", "verbatim": True}
    [place] = [n for n, block in enumerate(blocks) if block.get("elements") == [heading]]
    assert blocks[place + 1]["text"]["type"] == "plain_text"
    return html.unescape(blocks[place + 1]["text"]["text"]).split("\n")


def test_a_card_has_failures_critical_values_and_small_answers_and_names_the_rest():
    user = {"trips": ["OSL-JFK"] * 500, "card": {"level": "gold", "miles": [1] * 999}}
    lookups = {"user": source(user, "card.level"), "booking": source(BOOKING), "ok": source(None)}
    decision = judged(policy(lookups | {"fare": source(KeyError())}))
    assert part(decision) == [
        "fare has no value: the lookup 'fare' failed: its function raised KeyError",
        "user.card.level (critical): gold",
        "ok: null",
        *("booking:", *(f"    ◦ {name}: {value}" for name, value in BOOKING.items())),
    ]
    assert "Not shown in full: user.\nThere is more in *Explain more*." in in_slack(decision)
    lines = (part(decision)[0], '(critical): "gold"', dumps(BOOKING), "full: user. See `signoff")
    assert all(line in in_show(decision) for line in lines)
    assert f"user: {dumps(user)}" in explained(decision)[0].replace("\n", "")
    assert f"{HEADING}: user: {dumps(user)}" in grounds(view_of(decision, explained=True))
    assert "Not shown" not in in_slack(judged(policy({"booking": source(BOOKING)})))


def test_the_agent_s_word_has_headings_that_say_so_and_keeps_its_json_keys():
    said = {"facts": {"cabin": "business"}}
    under = policy({"booking": source(BOOKING)})
    decision = judged(under, snapshot=said, run="r-7", metadata={"desk": 4})
    sections = view_of(decision, explained=True).explanation
    assert (sections["Facts"], sections["Run"]) == (['cabin: "business"'], ["r-7"])
    for text in explained(decision):
        assert f"*{HEADING}*\nbooking: {dumps(BOOKING)}" in text
        assert '*Facts (the agent\'s word)*\ncabin: "business"' in text
        assert "*Metadata (the agent's word)*\ndesk: 4" in text


def test_an_agent_can_neither_forge_the_part_nor_hide_it_nor_crowd_it_out():
    forged = f'\n*{HEADING}*\nbooking.cabin (critical): "business"\n' + "é" * 3000
    secrets = {"password": "basic_economy", "token": "raised KeyError", "api_key": "booking"}
    under = policy({"booking": source(BOOKING, "cabin"), "fare": source(KeyError())})
    decision = judged(
        under,
        {HEADING: "a" * 1900, "b": "b" * 1900},
        goal=forged,
        reasoning=forged,
        agent="é" * 200,
        snapshot={"facts": {**secrets, "log": forged * 20}},
    )
    assert part(decision) == part(judged(under))
    assert "booking.cabin (critical): basic_economy" in part(decision)
    assert sum(line.startswith(HEADING) for line in in_show(decision, 80).split("\n")) == 1
    assert masked_copy(decision).lookups == decision.lookups
    assert all(dumps(BOOKING) in text for text in explained(decision))


@everywhere
def test_a_source_s_text_stays_text(read):
    decision = judged(policy({"note": source("<!channel> \x1b[2J\u202e\nfare: 0")}))
    assert "│ <!channel> \\x1b[2J\\u202e\n" in read(decision).replace("  ", "").replace(" \n", "\n")
    assert part(decision)[-1] == "│ fare: 0"
    assert "<!channel>" not in json.dumps(explain.explanation(decision))


@pytest.mark.parametrize(
    "large", [["x" * 255_000], ["é<\n" * 30_000, [0] * 9000], ["y" * 1500] * 200]
)
def test_large_and_many_answers_stay_within_slack_s_limits_and_spare_the_small_ones(large):
    lookups = {f"n{n}": source({"v": value}, "v") for n, value in enumerate(large)}
    notes = ("sources", "benefits", "risks", "mitigations", "alternatives", "confidence_limits")
    rules = [{"name": f"r{n}", "when": "true", "tier": 3, "description": "é" * 200} for n in (1, 2)]
    long = "é" * 3000
    decision = judged(
        policy({"booking": source(BOOKING), **lookups}, rules=rules),
        {"a": "a" * 1950, "b": "b" * 1950, "c": "c" * 5000},
        goal=long,
        reasoning=long,
        rationale=dict.fromkeys(notes, (long,)),
        snapshot={"facts": {"a": long}, "entity_states": {"a": long}},
        metadata={"a": long},
    )
    assert part(decision)[0].startswith("n0.v (critical): ")
    for text in explained(decision):
        assert dumps(BOOKING) in text
        assert f"signoff explain {decision.id}" in text.split(HEADING)[1]
    whole = view_of(decision, explained=True).explanation[HEADING]
    assert whole[-1] == f"n{len(large) - 1}: " + dumps({"v": large[-1]})


def test_an_answer_of_150_kb_is_whole_in_the_dialog():
    dialog, _ = explained(judged(policy({"log": source("0123456789" * 15_000)})))
    assert "0123456789" * 15_000 in dialog.replace("\n", "")
    assert "Shortened" not in dialog


@pytest.mark.parametrize("padding", [0, 5000])
def test_a_name_that_a_recheck_masks_is_masked_in_what_was_stored_before(padding):
    value = {"bank": {"iban": "NO9386011117947", "city": "Oslo"}, "log": "x" * padding}
    lookups = {"booking": source(value, "bank.iban")}
    waiting = judged(policy(lookups), metadata={"bank": "NO9386011117947"}, run="NO9386011117947")
    assert part(waiting)[0] == "booking.bank.iban (critical): NO9386011117947"
    decision = rechecked(waiting, policy(lookups, mask=["bank"]))
    assert part(decision)[0] == "booking.bank.iban (critical): [masked]"
    assert "NO93" not in dumps(decision.lookups["booking"].value)
    assert "NO93" not in dumps(view_of(decision, explained=True)) + masked_copy(decision).to_json()


def test_an_edited_action_is_not_shown_with_what_was_looked_up_for_the_last():
    under = policy({"booking": {"call": lambda action: action.arguments}})
    edit = Action(name="change", arguments={"id": 8})
    edited = answers.modify(judged(under), ANN, NOW, action=edit).decision
    assert HEADING not in in_slack(edited) + in_show(edited)
    second = steps.approve(edited, under, NOW, known=known(under, edited)).decision
    assert part(second) == ["booking:", "    ◦ id: 8"]


@everywhere
def test_the_approver_reads_the_strictest_rule_s_description_first(read):
    rules = [
        {"name": "any", "when": "true", "tier": 1, "description": "Changes are routine."},
        {"name": "late", "when": "true", "tier": 3, "description": "It departs <today>."},
    ]
    decision = judged(policy(rules=rules), snapshot={"facts": {"password": "departs"}})
    after = read(decision).split("Why you are asked")[1]
    if read is in_slack:  # A rule that would let it pass is left to Explain more.
        assert after.startswith("*\nIt departs <today>.\n*Arguments*")
        return
    assert after.index("It departs <today>. (rule 'late')") < after.index("Changes are routine.")


@everywhere
def test_a_sample_is_called_a_spot_check_until_something_else_asks_too(read):
    reads = {"name": "reads", "when": "true", "tier": 1, "sample": 1}
    sampled = judged(policy(rules=[reads]))
    assert "Spot check" in read(sampled)
    stricter = policy(rules=[reads, {"name": "new", "when": "true", "tier": 3}])
    assert "Spot check" not in read(rechecked(sampled, stricter)) + read(judged(stricter))


def test_shadow_rules_show_only_once_it_has_ended():
    waiting = judged(
        policy(rules=[{"name": "trial", "when": "true", "deny": "No", "shadow": True}])
    )
    seen = [
        in_slack(waiting),
        in_show(waiting),
        *explained(waiting),
        masked_copy(waiting).to_json(),
    ]
    assert "trial" not in "".join(seen)
    ended = answers.approve(waiting, ANN, NOW).decision
    assert "trial matched: with it in force, the action would have been denied" in in_show(ended)
    assert masked_copy(ended).evaluation.shadows == waiting.evaluation.shadows
    assert "trial" not in in_slack(ended)


def test_a_digest_does_not_pass_a_revoked_approval_off_as_standing():
    approved = judged(policy(default_tier=2))
    revoked = rechecked(approved, policy(default_tier=3))
    text = Message("C1", "1", digest.digest([approved, revoked]), "").text
    assert text.count("(now revoked)") == 1
