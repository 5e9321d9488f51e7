"""`signoff init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli.output import AsJson, emit, out
from signoff.errors import ConfigError
from signoff.schemas.base import suggest
from signoff.settings import load_settings

_NEXT = """
Next:
  signoff up                          start everything, and open the link that it prints
  signoff submit request.json --wait  in a second terminal: ask
Answer in the browser, or with `signoff inbox --as me`."""
_NEXT_FOR_CODING = """
Next:
  signoff hook install AGENT --policy coding  claude-code, codex, gemini, cursor
  signoff up                                  start everything
Answer at the link that it prints, or with `signoff inbox --as me`."""

# Each is a configuration, the files that go with it, and what to do next.
_PLAIN = ("signoff.yaml", ["slack-manifest.json", "request.json"], _NEXT)
_TEMPLATES = {"coding": ("coding.yaml", ["coding-cases.yaml"], _NEXT_FOR_CODING)}


def init(
    json: AsJson = False,
    template: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="`coding`: a policy for coding agents, with its cases."),
    ] = None,
) -> None:
    """Write a starter configuration, a Slack manifest and a request. Nothing is overwritten."""
    if template is not None and template.lower() not in _TEMPLATES:
        raise ConfigError(f"no template {template!r}; {suggest(template, _TEMPLATES)}")
    source, others, next_steps = _TEMPLATES[template.lower()] if template else _PLAIN
    config = load_settings().config
    for name, target in {source: config, **{name: Path(name) for name in others}}.items():
        written = _write(name, target)
        if json:
            emit({"file": str(target), "written": written})
            continue
        out.print(f"Wrote {target}" if written else f"Kept {target}, which already exists")
        if template and target == config and not written:
            out.print("  For the template's policy, move that file away and run this again.")
    if not json:
        out.print(next_steps)


def _write(name: str, target: Path) -> bool:
    try:
        with target.open("xb") as file:
            file.write((files("signoff.cli") / "files" / name).read_bytes())
    except FileExistsError:
        return False
    except OSError as error:
        raise ConfigError(f"cannot write {target}: {error.strerror}") from None
    return True
