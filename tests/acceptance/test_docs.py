"""The docs' examples are run, their links lead somewhere, and what is drawn from code is true."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import signoff
from scripts import draw_states, write_api
from signoff import Client, Policy, load_policies
from tests.release.surface import commands
from tests.support.stack import ROOT, Stack

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def pages_with(language, but=None):
    found = (page for page in PAGES if examples(page, language) and page.name != but)
    return [pytest.param(page, id=name(page)) for page in found]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    starter = (ROOT / "signoff/cli/files/signoff.yaml").read_text()
    with Stack(tmp_path_factory.mktemp("stack"), starter, slack=False) as stack:
        yield stack.start()


@pytest.mark.parametrize("page", pages_with("python", but="tutorial.md"))  # It has its own.
def test_a_pages_python_runs_from_top_to_bottom(stack, page):
    script = stack.folder / f"{page.stem.lower()}_page.py"
    script.write_text("\n".join(examples(page, "python")))
    done = subprocess.run(
        [sys.executable, script],
        env=stack.env,
        cwd=stack.folder,
        capture_output=True,
        text=True,
        input="",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_a_pages_configuration_is_valid(page, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/checks.py").write_text("def not_fraud(action, snapshot): return True")
    monkeypatch.syspath_prepend(tmp_path)
    for text in examples(page, "yaml"):
        data = YAML(typ="safe").load(text)
        if "policies" in data:
            (tmp_path / "signoff.yaml").write_text(text)
            assert load_policies(tmp_path / "signoff.yaml")
        else:
            assert Policy(**data, roles={"legal": ["lee"], "finance": ["fay"]})


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_agent_in_curl_runs_once(stack):
    [script] = examples(ROOT / "docs/http.md", "bash")
    path = f"{Path(sys.executable).parent}:{stack.env['PATH']}"
    env = {**stack.env, "SIGNOFF_URL": stack.http, "PATH": path}
    first, second = (
        subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
        for _ in range(2)
    )
    assert '"execution":"succeeded"' in first.stdout, first.stderr
    assert "already been claimed" in second.stdout
    assert "the refund happens" not in second.stdout


def test_the_index_puts_each_page_in_one_group():
    index = ROOT / "docs/README.md"
    groups = re.findall(r"^## (.*)", index.read_text(), re.MULTILINE)
    listed = re.findall(r"\]\((.*?\.md)\)", index.read_text())

    assert groups == ["Tutorial", "How-to guides", "Reference", "Explanation"]
    assert sorted(listed) == [page.name for page in PAGES[1:] if page != index]


def test_the_commands_and_flags_in_the_examples_exist():
    known = set(commands())
    shown = "".join(
        text
        for page in PAGES
        for kind in ("sh", "bash", "console")
        for text in examples(page, kind)
    )
    calls = re.findall(
        r"^(?:\$ )?(signoff(?: (?:audit|policy|token|hook))? \w+)([^#|\n]*)", shown, re.M
    )

    assert len(calls) > 20
    for command, rest in calls:
        assert f"command {command}" in known
        assert {f"flag {command}({flag})" for flag in re.findall(r" (--[\w-]+)", rest)} <= known


def test_the_states_are_drawn_from_the_table_of_edges():
    page = draw_states.PAGE.read_text()

    assert page == draw_states.redrawn(page), "run: python scripts/draw_states.py"
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == list(signoff.Status)


def test_the_design_shows_the_layers_that_imports_are_held_to():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [layers] = [one["layers"] for one in contracts["contracts"] if one.get("exhaustive")]
    shown = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/design.md").read_text(), re.MULTILINE)

    assert [re.findall(r"\w+", row) for row in shown] == [re.findall(r"\w+", row) for row in layers]


def test_the_api_reference_has_every_public_name_and_signature():
    page = write_api.PAGE.read_text()

    assert page == write_api.rewritten(page), "run: python scripts/write_api.py"


@pytest.mark.parametrize(
    ("method", "becomes"),
    [
        ("get", lambda self, decision_id: None),
        ("get", lambda self, id, fresh=False: None),
        ("wait", lambda self, id: None),
        ("wait", lambda self, id, timeout=5: None),
        ("peek", lambda self: None),
    ],
    ids=["renamed", "added", "removed", "another default", "a new method"],
)
def test_the_api_reference_is_stale_once_a_signature_changes(monkeypatch, method, becomes):
    before = write_api.rewritten(write_api.PAGE.read_text())
    monkeypatch.setattr(Client, method, becomes, raising=False)

    assert write_api.rewritten(before) != before


def test_the_api_reference_is_refused_with_a_name_missing_or_extra(monkeypatch):
    monkeypatch.setattr(signoff, "__all__", [*(set(signoff.__all__) - {"Risk"}), "Grant"])

    with pytest.raises(ValueError, match=r"lacks \['signoff.Grant'\] .* have \['signoff.Risk'\]"):
        write_api.rewritten(write_api.PAGE.read_text())
