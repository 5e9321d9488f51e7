"""The Waiting page, in Chromium and against real workers."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import WebUser, check_access, signed_in
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [ann, bob]}
policies:
  refunds:
    rules:
      - {name: refund, when: 'action.name != "wire"', tier: 3, description: Money leaves.}
      - {name: wire, when: 'action.name == "wire"', tier: 4}
    approval: {role: finance, timeout: 2h}
    escalation: {role: finance, timeout: 1h}
"""
HOSTILE = '<img src=x onerror="alert(1)"></code>\u202e' + "W" * 150
CLICK_AS_IT_MOVES = """() => {
  document.addEventListener("submit", (event) => (window.stopped = event.defaultPrevented));
  const click = () => document.querySelector(".grave ~ .group [name=approve]")?.click();
  new MutationObserver((_, seeing) => (click(), window.stopped && seeing.disconnect()))
    .observe(document.getElementById("requests"), { childList: true });
}"""
HIDE = """(value) => {
  Object.defineProperty(document, "hidden", { value, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("waiting"), CONFIG, slack=False) as stack:
        yield stack.start()


@pytest.fixture(scope="module")
def page(browser, stack):
    with signed_in(browser, stack, "ann") as page:
        yield page


@pytest.fixture
def agent():
    return f"bot-{uuid.uuid4().hex[:8]}"


def ask(stack, agent, *orders, name="refund", **request):
    made = [
        stack.submit("refunds", name, {"order": order, "currency": "EUR"}, agent=agent, **request)
        for order in orders
    ]
    return sorted(map(stack.waiting, made), key=lambda one: one.expires_at)  # As they are listed.


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_fifty_similar_requests_take_one_answer_and_leave_fifty_audited(stack, page, agent):
    fifty = ask(stack, agent, *(f"A-{n}" for n in range(50)))
    [wire] = ask(stack, agent, "B-1", name="wire")
    page.goto(f"/inbox?agent={agent}")
    expect(page.locator(".request").first).to_contain_text("because it is tier 4")
    expect(page.get_by_text("order: A-49")).to_be_visible()
    expect(page.locator(".group").get_by_text("currency: EUR")).to_have_count(1)

    button(page, "Approve all 50").click()

    expect(page.get_by_text("Approved 50 requests.")).to_be_visible()
    assert page.locator(".request").count() == 1
    assert stack.status(wire) == "waiting"
    for decision in fifty:
        last = stack.events(decision)[-1]
        assert (last["status"], last["actor"], last["via"]) == ("approved", "ann", "web")


def test_rows_come_and_go_and_none_joins_a_selection(stack, page, agent):
    first, second, third, fourth = ask(stack, agent, "A-1", "A-2", "A-3", "A-4")
    page.goto(f"/inbox?agent={agent}")
    for key in "jjx":
        page.keyboard.press(key)
    page.locator(".group").get_by_text("Deny…").click()
    reason = page.locator(".group").get_by_label("Reason")
    reason.fill("Not in stock")

    [late] = ask(stack, agent, "A-5")
    expect(button(page, "Approve 3 of 5")).to_be_visible()
    stack.client.cancel(third.id)
    expect(button(page, "Approve 2 of 4")).to_be_visible()
    expect(reason).to_be_focused()
    page.keyboard.press("Enter")

    expect(page.get_by_text("Denied 2 requests.")).to_be_visible()
    assert {stack.status(first), stack.status(fourth)} == {"denied"}
    assert {stack.status(second), stack.status(late)} == {"waiting"}
    assert "Not in stock" in stack.client.get(first.id).reason


def test_an_approve_button_that_has_just_moved_takes_no_click(stack, page, agent):
    both = ask(stack, agent, "A-1", "A-2")
    page.goto(f"/inbox?agent={agent}")
    page.evaluate(CLICK_AS_IT_MOVES)
    ask(stack, agent, "B-1", name="wire")
    expect(page.get_by_text("Tier 4", exact=True)).to_be_visible()
    assert page.evaluate("window.stopped") is True
    expect(button(page, "Approve all 2")).to_be_enabled()
    assert {stack.status(decision) for decision in both} == {"waiting"}


def test_a_tick_on_an_old_round_approves_nothing(browser, stack, agent):
    kept, edited = ask(stack, agent, "A-1", "A-2")
    with signed_in(browser, stack, "bob", java_script_enabled=False) as page:
        page.goto(f"/inbox?agent={agent}")
        assert stack.cli("modify", edited.id, "--as", "ann", "--set", "order=A-9").returncode == 0
        stack.waiting(edited, round=2)
        button(page, "Approve all 2").click()
        expect(page.get_by_text("Approved 1 of 2 requests.")).to_contain_text("now in round 2")
        expect(page.get_by_text("order: A-9")).to_be_visible()
    assert (stack.status(kept), stack.status(edited)) == ("approved", "waiting")


def test_hostile_text_stays_text_and_what_is_cut_short_cannot_be_ticked(stack, page, agent):
    ask(stack, agent, HOSTILE, "A-1", "long " * 500, goal=HOSTILE)
    stack.waiting(stack.submit("refunds", "log_in", {"password": "hunter2-x"}, agent=agent))
    page.goto(f"/inbox?agent={agent}")
    assert page.locator("main img").count() == 0
    assert "hunter2" not in page.content()
    expect(page.locator(".members .pair", has_text="<img src=x")).to_contain_text("\\u202e")
    expect(button(page, "Approve all 2")).to_be_visible()
    cut = page.locator(".request", has_text="too long to show in full")
    assert (cut.count(), cut.get_by_role("checkbox").count()) == (1, 0)
    check_access(page)

    page.get_by_label("Search").fill("HUNTER2")
    button(page, "Filter").click()
    expect(page.get_by_text("Nothing matches these filters")).to_be_visible()


def test_a_lone_request_is_summed_up_and_similar_ones_are_shown_in_full(stack, page, agent):
    def submit(name, **arguments):
        return stack.waiting(stack.submit("refunds", name, arguments, agent=agent, goal="Be kind"))

    diff = "--- a/x\n+++ b/x\n@@ -1 +1,2 @@\n-old\n+new\n+newer\n"
    submit("write", diff=diff, rows=[{"a": 1}] * 3, zip="0150", note="ok, amount: 5")
    submit("tag", **{f"field_{n}": "x" * 50 for n in range(12)})
    mails = [submit("mail", body=f"Dear {n},\nsorry.", to=[{"name": n}]) for n in ("Al", "Bo")]
    page.goto(f"/inbox?agent={agent}")
    lone, group = page.locator("#requests > .request"), page.locator(".group")
    summed_up = 'diff: 2 added, 1 removed rows: 3 records zip: "0150" note: "ok, amount: 5"'
    expect(lone).to_contain_text([summed_up, "and 4 more"])
    expect(lone.get_by_role("checkbox")).to_have_count(0)
    expect(group.get_by_role("link").last).to_contain_text("Dear Bo, sorry. to: • item 1: ◦ name")
    expect(group.get_by_text("Be kind")).to_have_count(1)
    check_access(page)
    button(page, "Approve all 2").click()
    assert all(stack.ended(mail).approved for mail in mails)


def test_a_wrong_clock_changes_no_time_left_and_a_hidden_tab_catches_up(browser, stack, agent):
    [decision] = ask(stack, agent, "A-1")
    with signed_in(browser, stack, "bob") as page:
        page.clock.set_system_time("2001-01-01")
        page.goto(f"/inbox/decisions/{decision.id}")
        expect(page.get_by_text(re.compile(r"^1 h 5\d min left$"))).to_be_in_viewport()
        page.evaluate(HIDE, True)
        csrf = page.locator(".me [name=csrf]").get_attribute("value")
        page.request.post("/inbox/sign-out", form={"csrf": csrf})
        page.evaluate(HIDE, False)
        expect(page.get_by_text("You are signed out")).to_be_visible()
        expect(button(page, "Approve")).to_be_disabled()


def test_someone_with_no_role_is_told_so_and_the_list_stops_with_the_login(browser, stack, agent):
    ask(stack, agent, "A-1")
    with signed_in(browser, stack, "eve") as page:
        expect(page.get_by_text("You hold no role")).to_be_visible()
        csrf = page.locator("#answers [name=csrf]").get_attribute("value")
        page.request.post("/inbox/sign-out", form={"csrf": csrf})
        expect(page.get_by_text("You are signed out")).to_be_visible()


def test_a_form_or_an_address_that_makes_no_sense_answers_nothing(stack, agent):
    [decision] = ask(stack, agent, "A-1")
    with WebUser(stack, "ann") as ann:
        for form in (
            {"picked": f"{decision.id}:1"},
            {"approve": "picked", "deny": "picked", "picked": f"{decision.id}:1"},
            {"approve": "picked", "picked": decision.id},
        ):
            assert "nothing was answered" in ann.submit("/inbox/answers", **form).text
        assert "Nothing was ticked" in ann.submit("/inbox/answers", approve="picked").text
        for number in ("x", "-1", "999"):
            assert decision.id in ann.get("/inbox", params={"agent": agent, "page": number}).text
    assert stack.status(decision) == "waiting"


def test_whoever_denies_is_told_how_many_twins_went_too(stack, agent):
    one, *twins = ask(stack, agent, "A-1", "A-1", "A-1")
    other, twin = ask(stack, agent, "A-2", "A-2")
    with WebUser(stack, "ann") as ann:
        alone = ann.submit(f"/inbox/decisions/{one.id}/deny", round="1").text
        ticked = ann.submit("/inbox/answers", deny="picked", picked=f"{other.id}:1").text
    assert "You denied it. 2 identical requests that were waiting are denied too." in alone
    assert "Denied 1 request. 1 identical request that was waiting is denied too." in ticked
    assert [stack.status(decision) for decision in (*twins, twin)] == ["denied"] * 3
