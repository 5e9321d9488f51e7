"""The examples in the docs are run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from signoff import Policy, load_policies
from tests.support.stack import ROOT, Stack

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if examples(page, language)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    starter = (ROOT / "signoff/cli/files/signoff.yaml").read_text()
    with Stack(tmp_path_factory.mktemp("stack"), starter, slack=False) as stack:
        yield stack.start()


@pytest.mark.parametrize("page", pages_with("python"))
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
