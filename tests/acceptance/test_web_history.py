"""The inbox's history, report and status."""

import re
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from signoff.api.server import create_app
from signoff.settings import Settings
from tests.support.browser import WebUser, check_access, link_for, signed_in
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [ann], legal: [bob]}
auditors: [auditor]
operators: [operator]
policies:
  refunds:
    rules: [{name: small, when: 'action.name == "credit"', tier: 1}]
    approval: {role: finance}
  contracts:
    rules: [{name: never-matched, when: 'action.name == "merge"', tier: 4}]
    approval: {role: legal}
"""
HOSTILE = "<img src=x onerror=alert(1)>"
LONG = "sign_" + "w" * 59


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("history"), CONFIG, slack=False) as stack:
        stack.start()
        arguments = {"order": "A-1017", "note": HOSTILE, "password": "hunter2"}
        stack.refund = stack.waiting(stack.submit("refunds", "refund", arguments, agent=HOSTILE))
        stack.contract = stack.waiting(stack.submit("contracts", LONG, {"order": "A-1017"}))
        stack.credits = [stack.ended(stack.submit("refunds", "credit")) for _ in range(31)]
        yield stack


def listed(reply):
    return re.findall(r'href="/inbox/decisions/(\w+)"', reply.text)


def test_people_see_the_decisions_that_name_their_roles_and_no_others(stack):
    with WebUser(stack, "ann") as ann:
        assert listed(ann.get("/inbox/history")) == [stack.refund.id]
        assert listed(ann.get("/inbox/history?q=a-1017")) == [stack.refund.id]
        assert listed(ann.get("/inbox/history?policy=contracts")) == []
        assert "Nothing matches" in ann.get("/inbox/history?q=hunter2").text
        assert "hunter2" not in ann.get("/inbox/history").text
        report = ann.get("/inbox/report").text
        assert "1 decision " in report
        assert "contracts" not in report
        assert "never-matched" not in report
        assert ann.get("/inbox/history?status=maybe").status_code == 422


def test_an_auditor_pages_through_everything_and_cannot_operate(stack):
    with WebUser(stack, "auditor") as auditor:
        first = auditor.get("/inbox/history?status=approved")
        [older] = re.findall(r'href="([^"]+)">Older', first.text)
        second = auditor.get(older.replace("&amp;", "&"))
        assert listed(first) + listed(second) == [d.id for d in reversed(stack.credits)]
        assert "Older" not in second.text
        assert "contracts" in auditor.get("/inbox/report").text
        assert "sign_<wbr>www" in auditor.get("/inbox/history?policy=contracts").text
        assert auditor.get("/inbox/status").status_code == 403
        assert auditor.submit("/inbox/status/pause").status_code == 403
    assert not stack.redis.exists("signoff:pauses")


@pytest.mark.parametrize("patience", [0, 600])
def test_a_long_search_goes_on_where_it_stopped_and_a_cut_report_says_so(
    stack, monkeypatch, patience
):
    monkeypatch.setattr("signoff.api.web.seen._STRETCH", 8)
    monkeypatch.setattr("signoff.api.web.seen._PATIENCE", patience)
    monkeypatch.setattr("signoff.api.web.report._MOST_IN_REDIS", 8)
    app = create_app(Settings(redis_url=stack.url))
    with closing(app.state.store), TestClient(app, base_url=stack.http) as user:

        def search(name):
            user.post(link_for(stack, name), follow_redirects=False)
            pages = [user.get("/inbox/history")]
            while more := re.search(r'href="([^"]+)">(Older|Search further back)', pages[-1].text):
                pages.append(user.get(more[1]))
            return pages[0].text, [id for page in pages for id in listed(page)]

        first, found = search("bob")
        assert found == [stack.contract.id]
        assert ("Nothing so far" in first) == (not patience)
        assert ("only its newest" in user.get("/inbox/report").text) == (not patience)
        assert search("auditor")[1] == [decision.id for decision in stack.decisions()]
        cut = user.get("/inbox/report").text
    assert "only its newest" in cut
    assert ">8 decisions " in cut


def test_an_operator_searches_pauses_and_resumes_in_a_browser(stack, browser):
    with signed_in(browser, stack, "operator") as page:
        page.get_by_role("link", name="History").click()
        page.get_by_role("searchbox").fill("onerror")
        page.keyboard.press("Enter")
        page.wait_for_url("**q=onerror*")
        assert page.get_by_role("listitem").inner_text().count(HOSTILE) == 2
        check_access(page)

        page.get_by_role("link", name="Report").click()
        page.get_by_role("rowheader", name=HOSTILE).wait_for()
        check_access(page)

        page.get_by_role("link", name="Status").click()
        page.get_by_role("combobox", name="Policy").select_option("refunds")
        page.get_by_label("Reason").fill(HOSTILE)
        page.get_by_role("button", name="Pause").click()
        page.get_by_text("Paused the policy refunds.").wait_for()
        check_access(page)
        assert HOSTILE in stack.waiting(stack.submit("refunds", "credit")).reason

        page.get_by_role("button", name="Resume").click()
        page.get_by_text("Resumed the policy refunds.").wait_for()
    assert not stack.redis.exists("signoff:pauses")
    trail = stack.cli("audit", "operations", "--json").rows
    assert [e["actor"] for e in trail if e["kind"] in ("paused", "resumed")] == ["operator"] * 2
