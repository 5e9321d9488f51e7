"""A decision's page in the web inbox, against real workers."""

import html
import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    PHONE,
    WebUser,
    check_access,
    hidden_fields,
    signed_in,
)
from tests.support.facts_server import FactsServer
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [ann, bob], leads: [lea], legal: [lou]}
auditors: [aud]
policies:
  refunds:
    approval: {role: finance}
    grants: {up_to: 1h, uses: 5, same: [order]}
    lookups:
      order: {when: has(action.arguments.order), get: '${FACTS}/o/{action.arguments.order}'}
    rules:
      - {name: large, when: 'true', tier: 3, description: Refunds need a person.}
      - {name: trial, when: 'true', deny: Never., shadow: true}
  wires:
    default_tier: 3
    approval: {role: finance, quorum: 2, override_role: leads}
  lenient:
    default_tier: 3
    mask: [iban]
    approval: {role: finance, on_timeout: approve}
    rules:
      - {name: barred, when: 'has(action.arguments.to) && action.arguments.to == "x"', deny: No.}
  mixed:
    default_tier: 1
    mask: [iban]
    approval: {role: finance}
    escalation: {role: legal}
    rules:
      - {name: pay, when: 'action.name == "pay"', tier: 3}
      - {name: sue, when: 'action.name == "sue"', tier: 4}
  open: {default_tier: 1}
  contracts:
    default_tier: 3
    approval: {role: legal}
  guarded:
    default_tier: 3
    approval: {role: finance}
    checks:
      custom: [{name: alone, require: 'size(earlier) == 0', message: The run has moved on.}]
"""
PARAMETERS = {
    "type": "object",
    "required": ["order", "amount"],
    "properties": {
        "order": {"type": "string"},
        "amount": {"type": "number", "maximum": 10**20},
        "method": {"enum": ["card", "credit"], "default": "card"},
        "notify": {"type": "boolean"},
        "note": {"type": "string"},
        "api_key": {"type": "string"},
        "address": {"type": "object", "properties": {"zip": {"type": "string"}}},
    },
}
VOUCHER = {
    "type": "object",
    "required": ["order", "months"],
    "properties": {"order": {"type": "string"}, "months": {"type": "integer"}},
}
OPTIONS = [
    {"name": "refund", "description": "Pay an order back.", "parameters": PARAMETERS},
    {"name": "voucher", "parameters": VOUCHER},
]
SECRET = "sk-live-8fK2mQ9xLp4Zr7Vb"
REFUND = {
    "order": "A-1",
    "amount": Decimal("12345678901234567.891"),
    "notify": True,
    "note": "\nDear Kim,\r\nsorry.\n",
    "api_key": SECRET,
    "address": {"zip": "0150", "city": "Oslo"},
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decision")
    with FactsServer() as facts, Stack(folder, CONFIG, slack=False, FACTS=facts.url) as stack:
        facts.answers["/o/A-1"] = {"state": "delivered"}
        yield stack.start()


@pytest.fixture(scope="module")
def page(browser, stack):
    with signed_in(browser, stack, "ann") as page:
        yield page


@pytest.fixture(scope="module")
def ann(stack):
    with WebUser(stack, "ann") as user:
        yield user


@pytest.fixture(scope="module")
def bob(stack):
    with WebUser(stack, "bob") as user:
        yield user


def ask(stack, policy, name="pay", arguments=None, **request):
    decision = stack.waiting(stack.submit(policy, name, arguments, **request))
    return decision, f"/inbox/decisions/{decision.id}"


def refund(stack, **request):
    return ask(stack, "refunds", "refund", REFUND, options=OPTIONS, **request)


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def listening(page, path):
    with page.expect_response("**/live?*"):
        page.goto(path)


def said(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def test_a_request_is_read_explained_and_approved(stack, page):
    decision, path = refund(stack, goal="<img src=x onerror=alert(1)>", on_behalf_of="kim")
    ask(stack, "wires")
    page.goto(path)
    main = page.get_by_role("main")
    for text in ("Pay an order back.", "Refunds need a person.", "on behalf of kim", "delivered"):
        expect(main).to_contain_text(text)
    for text in ("0 of 1 from finance", "12345678901234567.891", "card default", "<img src=x"):
        expect(main).to_contain_text(text)
    press(page, "Explain")
    expect(page.get_by_role("region", name="Why this action")).to_contain_text("voucher")
    assert SECRET not in page.content()
    assert "trial" not in page.content()
    check_access(page)

    with page.expect_navigation():
        page.get_by_role("button", name="Approve", exact=True).dblclick()
    expect(page.get_by_role("heading", name="Approved by ann")).to_be_visible()
    expect(main).to_contain_text("Shadow rule trial")
    check_access(page)
    answers = [(e["kind"], e["via"]) for e in stack.events(decision) if e["actor"] == "ann"]
    assert answers == [("approved", "web")]
    page.get_by_role("link", name="Next request").click()
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_enabled(timeout=30_000)


def test_the_form_changes_only_what_was_touched_and_keeps_what_was_typed(stack, page):
    decision, path = refund(stack)
    page.goto(path)
    press(page, "Modify")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("nothing was changed")

    page.get_by_label("amount").fill("a lot")
    page.get_by_label("address.zip").fill("0151")
    page.get_by_label("notify").select_option("false")
    press(page, "Apply")
    expect(page.get_by_label("amount")).to_have_accessible_description(re.compile("a number"))
    expect(page.get_by_label("amount")).to_have_value("a lot")
    expect(page.get_by_label("amount")).to_be_focused()
    check_access(page)

    page.get_by_label("amount").fill("12345678901234567.890001")
    page.get_by_label("amount").press("Enter")
    changed = {"amount": Decimal("12345678901234567.890001"), "notify": False}
    changed["address"] = {"zip": "0151", "city": "Oslo"}
    assert stack.waiting(decision, round=2).action.arguments == REFUND | changed


def test_an_edit_keeps_line_endings_and_nested_secrets_and_is_judged_again(stack, ann):
    arguments = {"to": "kim", "body": "a\r\nb", "login": {"user": "u", "password": SECRET}}
    decision, path = ask(stack, "lenient", "mail", arguments)
    form = ann.submit(f"{path}/open", round=1, open="modify").text
    assert SECRET not in form
    names = {label: name for name, label in re.findall(r'<label for="(.+?)">(.+?)<', form)}
    typed = {names["body"]: "a\r\nc", names["login"]: '{"password": "[masked]", "port": 25}'}
    assert "not both" in said(ann.submit(f"{path}/modify", round=1, feedback="Hm.", **typed))
    ann.submit(f"{path}/modify", round=1, **typed)
    edited = {"to": "kim", "body": "a\r\nc", "login": {"password": SECRET, "port": 25}}
    assert stack.waiting(decision, round=2).action.arguments == edited
    assert "You modified it" in said(ann.submit(f"{path}/modify", round=2, **{names["to"]: "x"}))
    assert stack.ended(decision).status == "denied"


def test_another_action_is_chosen_and_granted_on_a_phone_without_script(stack, browser):
    decision, path = refund(stack)
    with signed_in(browser, stack, "bob", java_script_enabled=False, viewport=PHONE) as page:
        page.goto(path)
        expect(page.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport()
        press(page, "Modify")
        page.get_by_label("Action", exact=True).select_option("voucher")
        press(page, "Apply")
        expect(page.get_by_role("alert")).to_contain_text("months")
        page.get_by_label("months").fill("6")
        press(page, "Apply")
        action = stack.waiting(decision, round=2).action
        assert (action.name, action.arguments) == ("voucher", {"order": "A-1", "months": 6})

        page.goto(path)
        press(page, "Approve similar…")
        expect(page.get_by_role("main")).to_contain_text("Up to 5 more voucher requests")
        press(page, "Approve and grant for 30m")
        asked = {"agent": decision.agent, "options": OPTIONS}
        similar = stack.submit("refunds", "voucher", {"order": "A-1", "months": 3}, **asked)
        assert stack.ended(similar).approved
        page.goto(f"/inbox/decisions/{similar.id}")
        expect(page.get_by_role("main")).to_contain_text("Under the grant")
        page.goto("/inbox/history")
        expect(page.get_by_role("listitem").first).to_contain_text("by a grant from bob")


def test_a_vote_leaves_the_buttons_and_a_modification_disables_them(stack, page, bob):
    decision, path = ask(stack, "wires", "wire", {"amount": 100})
    listening(page, path)
    news = page.get_by_role("region", name="Your answer").get_by_role("status")
    bob.submit(f"{path}/approve", round=1)
    expect(news).to_contain_text("Approved so far by bob", timeout=30_000)
    expect(page.locator("#votes")).to_contain_text("1 of 2 from finance")

    with page.expect_response("**/live?*"):
        press(page, "Deny")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.get_by_label("Reason").fill("Too much.\nReally.")
    form = bob.submit(f"{path}/open", round=1, open="modify").text
    bob.submit(f"{path}/modify", round=1, **{re.search(r'name="(field-\w+)"', form)[1]: "9876"})
    expect(news).to_contain_text("modified by bob", timeout=30_000)
    expect(page.get_by_role("button", name="Deny")).to_be_disabled()
    expect(page.get_by_role("definition")).to_have_text("100")
    check_access(page)

    stack.waiting(decision, round=2)
    press(page, "Show it as it is now")
    expect(page.get_by_role("definition")).to_have_text("9876")
    page.get_by_label("What should it do instead?").fill("Ask first.")
    press(page, "Deny")
    denied = stack.ended(decision)
    assert (denied.reason, denied.instead) == ("denied by ann: Too much.\nReally.", "Ask first.")


def test_an_open_page_is_told_of_the_ending(stack, page):
    decision, path = ask(stack, "wires")
    listening(page, path)
    stack.client.cancel(decision.id)
    expect(page.get_by_role("status")).to_contain_text("was cancelled", timeout=30_000)
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_stale_repeated_and_malformed_answers_do_nothing(stack, ann, bob):
    decision, path = ask(stack, "wires")
    for round in ({}, {"round": ""}, {"round": "one"}, {"round": "-1"}):
        assert ann.submit(f"{path}/approve", **round).status_code == 422
    assert ann.submit(f"{path}/approve", round=2).status_code == 409
    assert "you are not in it" in said(ann.submit(f"{path}/override", round=1, reason="Now."))
    assert stack.client.get(decision.id).votes == ()

    assert "So far: 1 of 2" in said(ann.submit(f"{path}/approve", round=1))
    second = ann.submit(f"{path}/approve", round=1)
    assert "Your first answer stands" in said(second)
    assert "/approve" not in second.text
    assert len(stack.client.get(decision.id).votes) == 1

    with WebUser(stack, "lea") as lea:
        assert "needs a reason" in said(lea.submit(f"{path}/override", round=1, reason=" "))
        assert "as an override" in said(lea.submit(f"{path}/override", round=1, reason="Urgent."))
        with lea.stream("GET", f"{ask(stack, 'wires')[1]}/live?round=1&waiting=true") as stream:
            lea.submit("/inbox/sign-out")
            assert "event: ended" in stream.read().decode()
    late = said(bob.submit(f"{path}/deny", round=1, reason="My own words."))
    assert "already approved by lea" in late
    assert "My own words." in late


def test_an_approval_does_not_count_past_a_warning_that_was_not_shown(stack, ann):
    decision, path = ask(stack, "guarded", run="r")
    drawn = hidden_fields(ann.get(path).text)
    ask(stack, "wires", agent=decision.agent, run="r")
    for _ in range(2):  # The first finds the warning, and the second meets it on the record.
        refused = ann.submit(f"{path}/approve", **drawn)
        assert "There is a new warning" in said(refused)
    assert "There is a new warning" in said(ann.submit(f"{path}/open", open="deny", **drawn))
    redrawn = ann.submit(f"{path}/again", panel="deny", **drawn)
    assert "There is a new warning" in said(redrawn)
    assert "autofocus" not in redrawn.text  # It would scroll past the warning.
    assert stack.status(decision) == "waiting"
    ann.submit(f"{path}/approve", **hidden_fields(refused.text))
    assert stack.status(decision) == "approved"


@pytest.mark.parametrize("form", ["deny", "modify"])
def test_opening_a_form_stops_a_time_out_from_approving(stack, ann, form):
    decision, path = ask(stack, "lenient")
    assert "in time, it is approved" in said(ann.get(path))
    assert "in time, it expires" in said(ann.submit(f"{path}/open", round=1, open=form))
    ann.submit(f"{path}/modify", round=1, feedback="Pay half.")
    assert stack.ended(decision).instead == "Pay half."


def test_people_see_only_their_own_and_are_told_why_they_cannot_approve(stack, ann):
    run = {"agent": "one-run", "run": "r"}
    hidden, theirs = ask(stack, "contracts", "sign_lease", **run)
    ask(stack, "lenient", "add_payee", {"iban": "NO9386011117947", "name": "Kim"}, **run)
    _, path = ask(stack, "wires", on_behalf_of="ann", **run)

    nowhere = "/inbox/decisions/d0"
    for call in (ann.get, lambda to: ann.get(f"{to}/live"), lambda to: ann.submit(f"{to}/deny")):
        one, other = call(theirs), call(nowhere)
        assert (one.status_code, one.text) == (404, other.text)
    assert ann.submit(f"{theirs}/approve", round=1).status_code == 404
    assert stack.events(hidden)[-1]["kind"] == "asked"

    own = ann.get(path)
    assert "add_payee Waiting iban: [masked] name: Kim" in said(own)
    assert "sign_lease" not in own.text
    assert "made on your behalf" in said(own)
    assert "/approve" not in own.text
    with WebUser(stack, "aud") as auditor:
        read = auditor.get(path)
        assert "sign_lease" in read.text
        assert "it needs the role finance" in said(read)
        assert "data-answer" not in read.text
        assert auditor.submit(f"{path}/approve", round=1).status_code == 409


def test_earlier_steps_that_asked_nobody_are_shown_under_the_same_policy_only(stack, ann):
    run = {"agent": "mixed-run", "run": "r"}
    read = stack.ended(stack.submit("mixed", "read_payee", {"iban": "NO93860111", "n": 7}, **run))
    stack.ended(stack.submit("open", "read_salaries", **run))
    ask(stack, "mixed", "sue", **run)
    shown = ann.get(ask(stack, "mixed", **run)[1])
    assert "read_payee Approved iban: [masked] n: 7" in said(shown)
    assert said(shown).count("A step that is not yours to see") == 2
    assert not re.search(rf"{read.id}|read_salaries|\bsue\b", shown.text)
    assert ann.get(f"/inbox/decisions/{read.id}").status_code == 404


def test_arguments_are_shown_whole_each_in_its_own_shape(stack, page, ann):
    arguments = {
        "rows": [{"id": 1, "code": "5"}, {"id": 2, "code": 5}, {"id": 3, "code": ""}, {"id": None}],
        "diff": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-old\n+<b>new</b>\n",
        "edit": {"old_text": "one\ntwo", "new_text": "one\nthree"},
        "file": "invoice\u202efdp.exe" + "x" * 300,
    }
    page.goto(ask(stack, "wires", "write", arguments)[1])
    cells = ["1", '"5"', "2", "5", "3", "empty text", "null", "not given"]
    expect(page.get_by_role("cell")).to_have_text(cells)
    expect(page.get_by_role("insertion")).to_have_text(["+<b>new</b>", "+three"])
    expect(page.get_by_role("definition").first).to_contain_text(r"invoice\u202efdp.exe")
    check_access(page)

    records = [{"id": n, "sku": f"sku-{n}"} for n in range(5000)]
    large = ann.get(ask(stack, "wires", "load", {"rows": records, "text": "a b " * 100_000})[1])
    assert large.text.count("sku-") == 5000
    assert "a b " * 100_000 in large.text
