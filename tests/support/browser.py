"""The web inbox as people reach it: in Chromium, or over HTTP where no script matters."""

import re
import shutil
from contextlib import closing, contextmanager

import httpx2
from playwright.sync_api import sync_playwright

from signoff.store import logins
from signoff.store.connection import Connection
from tests.support.stack import ROOT

WIDE, PHONE = {"width": 1200, "height": 800}, {"width": 375, "height": 720}
_AXE = ROOT / ".tools" / "web" / "node_modules" / "axe-core" / "axe.min.js"
_QUIET = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "these tests need chromium on PATH; see `make test`"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


def link_for(stack, name):
    with closing(Connection(stack.url)) as connection:
        return logins.create_link(connection, stack.http, name, by="a test").url


@contextmanager
def tab(browser, **options):
    """A page in a profile of its own. A script's error, or a breach of the policy, fails."""
    with browser.new_context(**{"viewport": WIDE, **options}) as context:
        context.set_default_timeout(30_000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        yield page
    assert faults == []


@contextmanager
def signed_in(browser, stack, name, **options):
    with tab(browser, base_url=stack.http, **options) as page:
        page.goto(link_for(stack, name))
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("**/inbox")
        yield page


def check_access(page):
    """In light and dark, and at both widths: axe finds nothing serious, and nothing sticks out."""
    page.evaluate(_AXE.read_text())  # The content policy allows no script tag.
    for scheme, size in (("dark", PHONE), ("light", WIDE)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


class WebUser(httpx2.Client):
    """Signed in, with no browser. `submit` posts a form as one of the pages would."""

    def __init__(self, stack, name):
        super().__init__(base_url=stack.http, follow_redirects=True, timeout=60)
        self._name, self._stack = name, stack

    def __enter__(self):
        super().__enter__()
        link = link_for(self._stack, self._name)
        home = self.post(link, data=hidden_fields(self.get(link).text))
        self.csrf = hidden_fields(home.text)["csrf"]
        return self

    def submit(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf, **fields})


def hidden_fields(html):
    return dict(re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', html))
