"""`signoff init`."""

from importlib.resources import files
from pathlib import Path

from signoff.cli.output import AsJson, emit, out
from signoff.errors import ConfigError
from signoff.settings import load_settings

_NEXT = """
Next:
  signoff up                          start everything
  signoff submit request.json --wait  in a second terminal: ask
  signoff inbox --as me               in a third: answer"""


def init(json: AsJson = False) -> None:
    """Write a starter configuration, a Slack manifest and a request. Nothing is overwritten."""
    targets = {
        "signoff.yaml": load_settings().config,
        "slack-manifest.json": Path("slack-manifest.json"),
        "request.json": Path("request.json"),
    }
    for name, target in targets.items():
        try:
            with target.open("xb") as file:
                file.write((files("signoff.cli") / "files" / name).read_bytes())
            written = True
        except FileExistsError:
            written = False
        except OSError as error:
            raise ConfigError(f"cannot write {target}: {error.strerror}") from None
        if json:
            emit({"file": str(target), "written": written})
        else:
            out.print(f"Wrote {target}" if written else f"Kept {target}, which already exists")
    if not json:
        out.print(_NEXT)
