"""Links, logins and single sign-on, and what holds for every page of the inbox."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from signoff.api.web.protection import MOST_BYTES
from signoff.cli.invitation import likeliest
from signoff.errors import ConfigError
from signoff.policies.directory import Directory
from signoff.settings import Settings
from signoff.store import grants, logins, operations
from signoff.store.connection import Connection
from tests.support.browser import check_access, chromium, hidden_fields, tab
from tests.support.provider import Provider
from tests.support.stack import Stack
from tests.support.waiting import free_port, until

CONFIG = """
people:
  ann: [U01ANN, ann@example.com]
  cat: [U01CAT, cat@example.com]
roles:
  finance: [ann, cat, bob@example.com, "group:finance"]
operators: [cat]
policies:
  one: {default_tier: 3, approval: {role: finance}, grants: {up_to: 1h}}
  two: {default_tier: 3, approval: {role: finance, quorum: 2}}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signing-in")
    with Provider(folder) as provider, Stack(folder, CONFIG, slack=False) as stack:
        stack.provider = provider
        stack.env |= provider.settings_for(stack.http)
        with closing(Connection(stack.url)) as stack.connection:
            stack.start()
            stack.decision = stack.waiting(stack.submit("one", "refund", {"order": "A-1017"}))
            stack.page = f"/inbox/decisions/{stack.decision.id}"
            yield stack


@pytest.fixture
def visit(stack):
    """Makes clients, each with cookies of its own. Given a name, it signs in by a link."""
    with ExitStack() as exits:

        def visit(name=None, server=stack.http):
            client = httpx2.Client(base_url=server, follow_redirects=True, timeout=60, verify=False)
            exits.enter_context(client)
            if name:
                client.csrf = hidden_fields(client.post(link(stack, name, server)).text)["csrf"]
            return client

        yield visit


def link(stack, name, server=None, **options):
    return logins.create_link(stack.connection, server or stack.http, name, by="t", **options).url


def to_provider(client, then="/inbox"):
    sent = client.get("/inbox/oidc/start", params={"then": then}, follow_redirects=False)
    return sent.headers["location"]


def callback(stack, client, subject, then="/inbox", **claims):
    stack.provider.set_claims(subject, **claims)
    back = client.post(to_provider(client, then), data={"sub": subject}, follow_redirects=False)
    return back.headers["location"]


def sign_on(stack, client, subject, **claims):
    return client.get(callback(stack, client, subject, **claims))


def verified(email):
    return {"email": email, "email_verified": True}


def name_on(response):
    return re.search(r"<bdi>(.*?)</bdi>", response.text)[1]


def test_a_link_outlasts_previews_and_signs_in_only_one_of_many(stack, visit):
    done = stack.cli("login", "--as", "ann", "--json", SIGNOFF_PUBLIC_URL=None)
    url = done.rows[0]["url"]
    assert url.startswith(f"{stack.http}/inbox/")
    assert done.stderr == ""
    for preview in (visit().head(url), visit().get(url)):
        assert preview.status_code == 200
        assert "set-cookie" not in preview.headers

    clients = [visit() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        tries = list(pool.map(lambda client: client.post(url), clients))

    assert sorted(one.status_code for one in tries) == [200] + [410] * 7
    [cookie] = [one.history[0].headers["set-cookie"] for one in tries if one.history]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert "Secure" not in cookie
    stored = [key for key in stack.redis.keys("signoff:login:*") if stack.redis.ttl(key) > 0]
    kept = repr([stored, stack.redis.mget(stored), operations.entries(stack.connection)])
    for secret in (url.rpartition("/")[2], re.search("=(.+?);", cookie)[1]):
        assert stored
        assert secret not in kept + stack.logs


def test_links_and_logins_expire(stack, visit):
    brief = timedelta(milliseconds=200)
    url = link(stack, "ann", lasting=brief)
    secret = logins.use_link(stack.connection, link(stack, "ann").rpartition("/")[2], brief)
    client, cookie = visit(), {"Cookie": f"signoff-login-{stack.port}={secret}"}

    until(lambda: client.get(url).status_code == 410)
    until(lambda: "Your login has ended" in client.get("/inbox", headers=cookie).text)
    assert client.post(url).status_code == 410


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_site_can_neither_post_nor_sign_someone_in(stack, visit, headers):
    ann, url = visit("ann"), link(stack, "cat")

    assert ann.post("/inbox/sign-out", data={"csrf": ann.csrf}, headers=headers).status_code == 403
    assert ann.post(url, headers=headers).status_code == 403

    assert name_on(ann.get("/inbox")) == "ann"
    assert ann.get(url).status_code == 200


def test_a_form_needs_its_own_logins_token_and_signing_out_ends_the_login(visit):
    ann, again = visit("ann"), visit("ann")
    copy = visit()
    copy.cookies = ann.cookies
    for wrong in ({}, {"csrf": ""}, {"csrf": "é"}, {"csrf": again.csrf}):
        assert ann.post("/inbox/sign-out", data=wrong).status_code == 403
    assert copy.get("/inbox").status_code == 200

    assert "You are signed out" in ann.post("/inbox/sign-out", data={"csrf": ann.csrf}).text

    assert (copy.get("/inbox").status_code, again.get("/inbox").status_code) == (401, 200)


def test_logout_ends_every_login_and_link_under_any_name(stack, visit):
    by_link, by_provider, other = visit("U01CAT"), visit(), visit("ann")
    assert name_on(sign_on(stack, by_provider, "00u-cat", **verified("Cat@Example.com"))) == "cat"
    unused = link(stack, "cat")

    [ended] = stack.cli("logout", "CAT@example.com", "--json").rows

    assert ended["logins"] >= 2
    assert ended["links"] >= 1
    statuses = [one.get("/inbox").status_code for one in (by_link, by_provider, other)]
    assert statuses == [401, 401, 200]
    assert visit().post(unused).status_code == 410
    last = operations.entries(stack.connection)[-1]
    assert (last["kind"], last["details"]["person"]) == ("signed_out", "CAT@example.com")


def test_tokens_open_no_page_and_logins_no_api(stack, visit):
    for kind in ("agent", "approver", "auditor"):
        bearer = {"Authorization": f"Bearer {stack.token('ann', 'one', kind=kind)}"}
        refused = visit().get(stack.page, headers=bearer)
        assert refused.status_code == 401
        assert "A-1017" not in refused.text
    ann = visit("ann")
    cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in ann.cookies.items())}

    assert ann.get("/v1/decisions", headers=cookie).json()["error"]["code"] == "unauthorized"
    assert not any(path.startswith("/inbox") for path in ann.get("/openapi.json").json()["paths"])


def test_pages_and_errors_have_strict_headers_and_only_static_files_are_kept(visit):
    ann = visit("ann")
    paths = ("/", "/inbox/%ff<b>", "/inbox/decisions/d1", "/inbox/status", "/inbox/sign-out")
    pages = [*map(ann.get, paths), visit().get("/inbox"), ann.get("/inbox/static/none.css")]

    assert [page.status_code for page in pages] == [200, 404, 404, 403, 405, 401, 404]
    for page in pages:
        policy = page.headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert page.headers["cache-control"] == "no-store"
        assert "<h1" in page.text
        assert page.headers["x-content-type-options"] == "nosniff"
    heads = [ann.head(path, follow_redirects=False) for path in ("/", "/inbox/", "/inbox/live")]
    assert [head.status_code for head in heads] == [303, 200, 200]
    assert "immutable" in ann.get("/inbox/static/inbox.css").headers["cache-control"]


@pytest.mark.parametrize(("length", "status"), [(MOST_BYTES + 1, b"413"), (100_000, b"401")])
def test_a_large_body_is_refused_before_it_is_sent(stack, length, status):
    with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as raw:
        raw.sendall(b"POST /inbox/answers HTTP/1.1\r\nHost: x\r\n")
        raw.sendall(b"Content-Length: %d\r\n\r\n" % length)
        assert raw.recv(100).split()[1] == status


def test_a_form_may_hold_a_large_argument_and_many_fields(visit):
    ann = visit("ann")
    fields = {"text": "é" * 500_000, "tick": ["on"] * 2000, "csrf": ann.csrf}
    assert "You are signed out" in ann.post("/inbox/sign-out", data=fields).text


def test_in_a_browser_sign_on_leads_to_the_decision_that_was_asked_for(stack):
    stack.provider.set_claims("00u-ann", **verified("ann@example.com"))
    with chromium() as browser, tab(browser) as page:
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.goto(stack.http + stack.page)
        check_access(page)
        page.get_by_role("link", name="Sign in").click()
        page.get_by_placeholder("sub").fill("00u-ann")
        page.get_by_role("button", name="Authorize").click()

        page.wait_for_url(stack.http + stack.page)
        assert "A-1017" in page.inner_text("main")
        assert page.evaluate("document.cookie") == ""
        page.get_by_role("button", name="Sign out").click()
        page.get_by_text("You are signed out.").wait_for()


@pytest.mark.parametrize(
    ("subject", "claims", "sees", "told"),
    [
        ("g1", {"groups": ["sales", "Finance"]}, True, ""),
        ("g2", {"roles": "finance"}, True, ""),
        ("g3", {"groups": ["ann", "bob@example.com", 7]}, False, "is written group:ann"),
        ("g4", {"email": "bob@example.com"}, False, "has not verified"),
        ("g5", {"email": "bob@example.com", "email_verified": "false"}, False, "has not verified"),
        ("g6", verified("ann"), False, "You hold no role"),
        ("ann", verified("kim@example.com"), False, "that is someone else"),
        ("g7", {"_claim_names": {"groups": "src1"}}, False, "too many groups"),
    ],
)
def test_only_groups_and_verified_addresses_give_roles(stack, visit, subject, claims, sees, told):
    home = sign_on(stack, client := visit(), subject, **claims)
    linked = client.get(stack.page)

    assert told in home.text
    assert told in linked.text
    assert (stack.decision.id in home.text) == sees
    assert linked.status_code == (200 if sees else 404)


def test_a_grant_that_rests_on_a_group_ends_with_the_group_or_a_logout(stack, visit):
    def givers():
        return {held.grant.by for held in grants.live(stack.connection)}

    for name in ("bob", "dee", "eli"):
        claims = {"groups": ["finance"], **verified(f"{name}@example.com")}
        home = sign_on(stack, client := visit(), f"giver-{name}", **claims)
        decision = stack.waiting(stack.submit("one", "refund"))
        form = {**hidden_fields(home.text), "round": 1, "lasting": "30m"}
        client.post(f"/inbox/decisions/{decision.id}/grant", data=form)
    sign_on(stack, visit(), "giver-dee", groups=["Finance"], **verified("dee@example.com"))
    sign_on(stack, visit(), "giver-bob", groups=[], **verified("bob@example.com"))
    assert len(givers()) == 3

    sign_on(stack, visit(), "giver-dee", groups=["sales"], **verified("dee@example.com"))
    assert givers() == {"bob@example.com", "eli@example.com"}
    assert stack.cli("logout", "eli@example.com", "--json").rows[0]["grants"] == 1
    assert stack.cli("logout", "bob@example.com", "--forget", "--json").rows[0]["grants"] == 0
    assert givers() == {"bob@example.com"}


def test_an_unverified_address_does_not_approve_its_own_request(stack, visit):
    decision = stack.waiting(stack.submit("one", "refund", on_behalf_of="U01CAT"))
    home = sign_on(stack, client := visit(), "g8", groups=["finance"], email="cat@example.com")
    form = {**hidden_fields(home.text), "round": 1}

    assert "has not verified" in home.text
    assert (
        "on your behalf" in client.post(f"/inbox/decisions/{decision.id}/approve", data=form).text
    )
    assert stack.client.get(decision.id).status == "waiting"


def test_an_address_stays_with_its_first_account_until_it_is_forgotten(stack, visit):
    bob = verified("bob@example.com")
    assert name_on(sign_on(stack, first := visit(), "old-bob", **bob)) == "bob@example.com"
    refused = sign_on(stack, second := visit(), "new-bob", **bob)
    assert refused.status_code == 403
    assert "--forget" in refused.text
    assert second.get("/inbox").status_code == 401

    assert stack.cli("logout", "--as", "bob@example.com", "--forget").returncode == 0

    assert first.get("/inbox").status_code == 401
    assert name_on(sign_on(stack, second, "new-bob", **bob)) == "bob@example.com"


def test_an_account_whose_address_changes_still_has_one_vote(stack, visit):
    decision = stack.waiting(stack.submit("two", "refund"))
    for claims in (verified("dan@example.com"), verified("daniel@example.com"), {}):
        home = sign_on(stack, client := visit(), "00uDan", groups=["finance"], **claims)
        form = {**hidden_fields(home.text), "round": 1, "answer": "approve"}
        client.post(f"/inbox/decisions/{decision.id}/approve", data=form)

    latest = stack.client.get(decision.id)
    assert (latest.status, [vote.by for vote in latest.votes]) == ("waiting", ["dan@example.com"])


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(stack, visit):
    client, other = visit(), visit()
    asked = parse_qs(urlsplit(to_provider(other)).query)
    assert asked["code_challenge_method"] == ["S256"]
    assert asked["nonce"]
    assert asked["state"]
    url = callback(stack, client, "eve", then="/inbox/../docs")

    assert other.get(url).status_code == 400
    assert other.get("/inbox").status_code == 401
    assert client.get(url).url == f"{stack.http}/inbox"
    assert "already used" in client.get(url).text
    assert parse_qs(urlsplit(url).query)["code"][0] not in stack.logs


def test_a_code_from_another_attempt_and_a_refused_consent_sign_nobody_in(stack, visit):
    client = visit()
    code = parse_qs(urlsplit(callback(stack, visit(), "eve")).query)["code"]
    state = parse_qs(urlsplit(to_provider(client)).query)["state"]

    swapped = client.get("/inbox/oidc/callback", params={"code": code, "state": state})
    declined = client.post(to_provider(client), data={"action": "deny"})

    assert swapped.status_code == 400
    assert "invalid_claim" in swapped.text
    assert declined.status_code == 403
    assert "You declined" in declined.text
    assert client.get("/inbox").status_code == 401


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"oidc_client_secret": None}, "SIGNOFF_OIDC_CLIENT_SECRET"),
        ({"oidc_issuer": None}, "SIGNOFF_OIDC_ISSUER"),
        ({"public_url": None}, "SIGNOFF_PUBLIC_URL"),
        ({"oidc_issuer": "http://id.example"}, "SIGNOFF_OIDC_ISSUER: must be an https"),
    ],
)
def test_incomplete_settings_name_the_variable(change, named):
    whole = {"oidc_issuer": "https://id.example", "public_url": "https://signoff.example"}
    whole |= {"oidc_client_id": "signoff", "oidc_client_secret": "dummy"}
    with pytest.raises(ConfigError, match=named):
        Settings(**whole | change).check_sign_on()


def test_up_invites_this_machines_user_or_else_whoever_is_named_most():
    roles = {"a": ("group:x", "S012AB3CD", "bob", "U01ANN"), "b": ("group:x", "ann")}
    directory = Directory(roles=roles, people={"ann": ("U01ANN",)})
    assert [likeliest(directory, user) for user in ("root", "Bob")] == ["ann", "bob"]
    assert likeliest(Directory(), "root") == "root"


def test_a_server_behind_https_with_its_provider_down_and_a_stream_open(stack, visit):
    port = free_port()
    settings = {"SIGNOFF_OIDC_ISSUER": f"http://127.0.0.1:{free_port()}"}
    settings["SIGNOFF_PUBLIC_URL"] = "HTTPS://Signoff.example/"
    server = stack.spawn("serve", "--port", port, **settings).logged("serving")
    client = visit(server=(address := f"http://127.0.0.1:{port}"))

    down = client.get("/inbox/oidc/start")
    assert down.status_code == 503
    assert "cannot be reached" in down.text
    cookie = client.post(link(stack, "ann", address), follow_redirects=False).headers["set-cookie"]
    assert cookie.startswith("__Host-")
    assert "Secure" in cookie

    with client.stream("GET", "/inbox/live", headers={"Cookie": cookie.split(";")[0]}) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: list"
        server.popen.send_signal(signal.SIGTERM)
        list(lines)  # It would raise if the stream were cut off.
    server.popen.wait(60)
    assert "error" not in {json.loads(line)["level"] for line in server.log.splitlines()}


def test_with_redis_down_pages_and_forms_say_so_and_the_login_outlasts_it(stack, visit):
    ann = visit("ann")
    stack.redis_server.popen.terminate()
    stack.redis_server.popen.wait(60)
    pages = [ann.get(path) for path in ("/inbox", stack.page, "/inbox/history", "/inbox/report")]
    forms = [
        ann.post(path, data={"csrf": ann.csrf, "round": 1, "reason": reason})
        for path in (f"{stack.page}/deny", "/inbox/answers", "/inbox/sign-out")
        for reason in ("", "large" * 10_000)
    ]
    stack.redis_server.start()

    assert {down.status_code for down in pages + forms} == {503}
    assert all("Try again" in down.text for down in pages)
    assert all("Nothing was done" in down.text for down in forms)
    assert all(str(stack.redis_server.port) not in down.text for down in pages + forms)
    until(lambda: ann.get("/inbox").status_code == 200)
