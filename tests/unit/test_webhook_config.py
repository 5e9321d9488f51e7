"""Mistakes under `webhooks:` are named without quoting a URL or a secret."""

import base64
import re
from pathlib import Path

import pytest

from signoff import load_policies
from signoff.machine.edges import Edge
from signoff.policies.config import BadFile, loader
from signoff.policies.config_webhooks import label_of, lane_of
from signoff.policies.lint import lint
from signoff.policies.texts import text_of
from signoff.schemas.config import EVENT_KINDS, Webhook

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
POLICIES = "policies: {auto: {default_tier: 1}}\n"
URL, SIGNED = "url: 'https://a.example/hunter2'", "secret: '${HOOK_SECRET}'"


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)

    def write(*webhooks):
        listed = "".join(f"  - {{{one}}}\n" for one in webhooks)
        (path := tmp_path / "signoff.yaml").write_text(f"{POLICIES}webhooks:\n{listed}")
        return path

    return write


@pytest.mark.parametrize(
    ("webhook", "said"),
    [
        (f"{URL}, {SIGNED}, events: [aproved]", "events[0]: no event 'aproved'; did you mean 'app"),
        (f"{URL}, {SIGNED}, events: [whsec_hunter2]", "events[0]: no such event"),
        (f"{URL}, {SIGNED}, events: []", "events: must not be empty"),
        (f"{URL}, {SIGNED}, event: [asked]", "did you mean 'events'"),
        (f"{URL}, {SIGNED}, timeout: 1m", "timeout: must be at most 30s"),
        (URL, "secret: this is required"),
        (f"{URL}, secret whsec_hunter2", "it has an unknown key"),
        (f"{URL}, secret: 'hunter2!'", "secret: the secret must be whsec_ and then base64"),
        (f"{URL}, secret: whsec_", "secret: the secret must be"),
        (f"{URL}, secret: $hunter2", "secret: write a variable as ${NAME}"),
        (f"url: 'ftp://me:hunter2@a.example', {SIGNED}", "url: the URL must start with http"),
        (f"url: 'https://me:hunter2/x@a.example', {SIGNED}", "url: the URL's host or port"),
        (f"url: 'https://a..example/${{hunter}}2', {SIGNED}", "url: the URL's host or port"),
        (f"url: 'https://a.example/hunter2 x', {SIGNED}", "url: the URL has a space"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(written, webhook, said):
    [finding] = lint(path := written(webhook))

    assert (finding.level, finding.line) == ("error", 3)
    assert said in str(finding)
    assert "hunter2" not in str(finding)
    with pytest.raises(BadFile):
        loader(path)


def test_a_variable_is_needed_only_where_webhooks_are_called(written, monkeypatch):
    path = written(f"{URL}, secret: '${{OTHER}}'")
    assert [(f.level, "OTHER is not set" in f.message) for f in lint(path)] == [("warning", True)]
    with pytest.raises(BadFile, match=r"line 3: webhooks\[0\].secret: .* OTHER is not set"):
        loader(path).check_environment()

    monkeypatch.setenv("OTHER", "hunter2!")

    [finding] = lint(path)
    assert finding.level == "error"
    assert finding.message.endswith("(it uses OTHER)")
    assert "hunter2" not in finding.message
    assert load_policies(path).keys() == {"auto"}


def test_a_secret_in_the_file_and_a_short_one_get_warnings(written):
    found = lint(written("url: 'https://me:pw@[::1]:8/x', secret: whsec_c2hvcnQ"))

    assert [f.level for f in found] == ["warning"] * 3
    assert "fewer than 24 bytes" in " ".join(f.message for f in found)


def test_one_url_twice_needs_names(written):
    [finding] = lint(written(f"{URL}, {SIGNED}", f"{URL}, {SIGNED}, events: [asked]"))

    assert "webhooks[0] has the same url" in finding.message
    assert not lint(written(f"{URL}, {SIGNED}", f"{URL}, {SIGNED}, name: again"))


def test_a_webhook_is_known_by_its_name_or_else_its_url_without_the_login():
    def hook(url, **more):
        return Webhook(url=url, secret=SECRET, **more)

    plain = hook("https://a.example:8/x?key=1")

    assert lane_of(hook("https://me:pw@a.example:8/x?key=1", events=["asked"])) == lane_of(plain)
    assert lane_of(hook("https://a.example:8/x?key=2")) != lane_of(plain)
    assert lane_of(hook("https://a.example", name="a")) == lane_of(hook("${MOVED}", name="a"))
    assert re.fullmatch(r"a\.example:8#\w{6}", label_of(hook("https://me:pw@a.example:8/x?k=1")))


def test_webhooks_are_no_part_of_a_policy(written, tmp_path):
    (bare := tmp_path / "bare.yaml").write_text(POLICIES)
    without, having = (load_policies(p)["auto"] for p in (bare, written(f"{URL}, {SIGNED}")))

    assert (having.fingerprint, text_of(having)) == (without.fingerprint, text_of(without))


def test_the_events_are_the_kinds_that_the_manual_lists():
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text()
    [table] = [part for part in manual.split("\n\n") if "| `submitted`" in part]
    listed = re.findall(r"`(\w+)`", "".join(row.split("|")[1] for row in table.splitlines()))

    assert set(EVENT_KINDS) == set(listed) >= {edge.kind for edge in Edge}
