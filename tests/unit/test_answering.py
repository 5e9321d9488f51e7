"""Rounds, deadlines and what an approver is shown, on the plain functions."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signoff import Policy
from signoff.channels.editing import Draft, edit
from signoff.channels.slack import blocks, card, dialogs
from signoff.channels.slack.calls import next_call
from signoff.channels.slack.explain import explanation
from signoff.channels.slack.outlet import _succeeded
from signoff.channels.slack.posting import Posting
from signoff.channels.view import view_of
from signoff.machine import answers, clock, steps
from signoff.policies.people import Person
from signoff.schemas.decision import Delivery
from signoff.schemas.request import admit
from tests.support.slack_limits import check_message, check_view
from tests.support.slack_surfaces import View

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ANN = Person("ann", "terminal")
ROLES = {"finance": ["ann", "U01BEN"], "legal": ["ann"], "support": ["sam"], "directors": ["dee"]}
APPROVAL = {"channel": "C1", "role": "finance", "timeout": "10m"}


def policy(**keys):
    return Policy(**{"roles": ROLES, "approval": APPROVAL, **keys})


def ask(arguments, under=None, properties=None, **request):
    under = under or policy()
    if properties:
        request["options"] = [{"name": "go", "parameters": {"properties": properties}}]
    asked = admit({"policy": "p", "action": {"name": "go", "arguments": arguments}, **request})
    decision = steps.propose(steps.submit(asked, NOW).decision, under, NOW).decision
    return steps.approve(decision, under, NOW).decision


def edited(decision, under=None, **typed):
    modified = edit(decision, ANN, NOW, to=None, typed=typed).decision
    return steps.approve(modified, under or policy(), NOW).decision


def drawn(decision):
    return card.draw(card.lay_out(decision))


def test_an_edit_cannot_shed_the_role_that_a_rule_brought():
    rules = [
        {"name": "large", "when": "action.arguments.n > 100", "role": "legal"},
        {"name": "small", "when": "action.arguments.n <= 100", "role": "support"},
    ]
    under = policy(rules=rules, approval={})
    needs = edited(ask({"n": 500}, under), under, n="5").requirements.needs
    assert {need.role.name for need in needs} == {"legal", "support"}


def test_an_edit_after_a_deploy_still_needs_those_who_were_first_asked():
    deployed = policy(approval={"role": "support"})
    needs = edited(ask({"n": 500}), deployed, n="5").requirements.needs
    assert {need.role.name for need in needs} == {"finance", "support"}


@pytest.mark.parametrize(("minutes", "ending"), [(1, "approved"), (9, "expired"), (11, "expired")])
def test_silence_does_not_approve_a_card_that_came_too_late_to_read(minutes, ending):
    decision = ask({}, policy(approval={**APPROVAL, "on_timeout": "approve"}))
    post, reply = next_call(decision, Posting()), {"channel": "C1", "ts": "1"}
    posted = _succeeded(
        decision, Posting(), NOW + timedelta(minutes=minutes), call=post, reply=reply
    )
    assert clock.tick(posted.done.decision, NOW + timedelta(minutes=12)).decision.status == ending


def test_a_late_click_is_not_told_expired_of_what_the_time_out_approves():
    decision = ask({}, policy(approval={**APPROVAL, "on_timeout": "approve"}))
    decision = decision.model_copy(update={"delivery": Delivery(state="delivered")})
    assert "expired" not in answers.approve(decision, ANN, NOW + timedelta(hours=1)).refusal


def test_the_longest_feedback_that_the_dialog_takes_reaches_the_agent():
    feedback = "x" * answers.MAX_TEXT
    assert answers.send_back(ask({}), ANN, NOW, feedback=feedback).decision.instead == feedback


def test_modify_opens_for_a_value_that_fits_a_referenced_branch_of_a_union():
    union = {"anyOf": [{"$ref": "#/properties/other"}, {"type": "string"}]}
    decision = ask({"to": {"id": 1}}, properties={"to": union, "other": {"type": "object"}})
    check_view(dialogs.modify(decision, Draft.of(decision)))
    assert edited(decision, to='{"id": 2}').action.arguments == {"to": {"id": 2}}


def test_a_menu_starts_on_the_present_value_however_that_is_spelled():
    decision = ask({"size": 5.0}, properties={"size": {"enum": [5, 10]}})
    menu = View(dialogs.modify(decision, Draft.of(decision))).fields["size"]
    assert menu["initial_option"]["text"]["text"] == "5"


def test_choices_that_a_menu_would_cut_are_typed_instead():
    long = ["bucket/" * 12 + ending for ending in ("staging", "production")]
    decision = ask({"at": long[0]}, properties={"at": {"enum": long}})
    field = View(dialogs.modify(decision, Draft.of(decision))).fields["at"]
    assert field["initial_value"] == long[0]


def test_a_change_deep_in_a_long_value_is_shown_and_hides_no_other():
    body = "Dear customer. " * 100 + "We owe you {}. " + "Regards. " * 50
    first = ask({"body": body.format("500"), "to": "ann"})
    shown = str(drawn(edited(first, body=body.format("50,000"), to="eve"))).split("changed by")[1]
    assert all(part in shown for part in ("owe you 500", "owe you 50,000", '"ann" → "eve"'))


def test_reasoning_is_not_passed_off_as_being_about_a_persons_edit():
    decision = edited(ask({"n": 5}, reasoning="It is small."), n="5000")
    assert "Reasoning, from before the edit" in str(drawn(decision))
    assert "Justification, from before the edit" in view_of(decision, explained=True).explanation


def test_an_ended_card_names_people_only_by_mention():
    ben = Person("U01BEN", "slack")
    denied = answers.deny(ask({}), ben, NOW, reason="Too old").decision
    approved = answers.approve(edited(ask({"n": 1}), n="2"), ben, NOW).decision
    assert "Too old" in str(drawn(denied))
    assert "U01BEN" not in (str(drawn(denied)) + str(drawn(approved))).replace("<@U01BEN>", "")


def test_a_value_keeps_its_spaces_where_it_is_split():
    line = "rm -rf /tmp/" + " " * 6000 + "/"
    assert "".join(block["text"]["text"] for block in blocks.pack([line])) == line


def test_the_card_sends_people_to_approve_the_round_that_they_read():
    assert "--round 1" in str(drawn(ask({"text": "x" * 200_000})))


pieces = st.sampled_from(["a", " ", "<>&", "日", "😀", "\u202e", '"\\', "\n", "`*", "<!here>"])
texts = st.builds(str.__mul__, pieces, st.sampled_from([1, 9, 70, 400, 2900]))
names = texts.map(lambda text: text[:190])
lists = st.lists(texts, max_size=3)


@given(names, texts, lists, st.sampled_from([0, 1, 8, 60, 130]), names, st.booleans())
def test_every_card_and_dialog_fits_slack(name, text, values, count, value, brief):
    arguments = {f"{name}{n}": value for n in range(count)} | dict(
        zip("abc", values, strict=False), n=1
    )
    members = ["ann", *(f"{name}{n}" for n in range(12))]
    under = Policy(
        roles={name: members},
        rules=[{"name": name, "when": "facts.absent", "tier": 3}],
        approval={"channel": "C1", "role": name, "quorum": 13, "override_role": name},
    )
    notes = ("sources", "alternatives", "benefits", "risks", "mitigations", "confidence_limits")
    option = {"name": name, "description": text, "persona": name, "evidence": text, "flow": True}
    option["parameters"] = {"properties": {"pick": {"enum": [name, text], "description": text}}}
    first = ask(
        {},
        under,
        action={"name": name, "arguments": arguments},
        action_space={"options": [option], "verdicts": [{name: text}]},
        **dict.fromkeys(("policy", "agent", "on_behalf_of"), name + "x"),
        **dict.fromkeys(("goal", "reasoning"), text),
        rationale={"confidence": 0.5, **dict.fromkeys(notes, (text,))},
        snapshot={"facts": {name: text}, "entity_states": {name: text}, "observed_at": text},
    )
    second = edited(first, under, n="2")
    for member in members[1:]:
        second = answers.approve(second, Person(member, "terminal"), NOW).decision
    denied = answers.deny(second, ANN, NOW, reason=text[:3000], instead=text[:3000]).decision
    around = card.Surroundings("https://signoff.example", tuple(f"U0{n:09}" for n in range(30)))
    for decision in (first, second, denied):
        layout = card.lay_out(decision, brief=brief)
        for message in (card.draw(layout, around=around), *layout.parts):
            check_message(card.fallback(decision, around=around), message)
            assert "<!here" not in str(message)
    for view in (dialogs.modify(second, Draft.of(second)), dialogs.deny(second)):
        check_view(view)
    check_view(dialogs.modal("Review", card.in_one_piece(second, around=around)))
    check_message("Why", explanation(second)["blocks"])
    layout = card.lay_out(second)
    if layout.complete(len(layout.parts)):
        on_card = blocks.pack(entry.text for entry in layout.on_card)
        sections = [*on_card, *(b for part in layout.parts for b in part[1:])]
        whole = "".join(section["text"]["text"] for section in sections)
        whole = whole.replace("\n", "")
        entries = [entry.text for entry in layout.view.arguments]
        assert all(blocks.escape(entry).replace("\n", "") in whole for entry in entries)
