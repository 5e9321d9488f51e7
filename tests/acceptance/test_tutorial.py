"""docs/tutorial.md is followed from top to bottom in an empty folder, as its reader would.

Its `sh` block installs Signoff, which the tests' own environment has done. Every other block is a
file to save or a terminal's transcript, in which `…` stands for any text, or alone for any lines.
"""

import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from signoff.schemas.decision import Status
from signoff.store import keys
from signoff.store.connection import Connection
from tests.support.stack import ROOT, clean_environment
from tests.support.waiting import until

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def squeezed(line):
    """Columns are as wide as their contents, so the page cannot promise their padding."""
    return " ".join(line.split())


def fits(promised, line):
    return re.fullmatch(".*".join(map(re.escape, squeezed(promised).split("…"))), squeezed(line))


class Terminal:
    """One command, whose output is read in order and whose prompts are answered."""

    def __init__(self, command, folder, screen, exits):
        self.screen, self.read = screen, 0
        env = clean_environment(PYTHONPATH=ROOT, PYTHONUNBUFFERED=1, PYTHONUTF8=1, COLUMNS=100)
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        with screen.open("ab") as output:
            pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(shlex.split(command), cwd=folder, env=env, **pipes)
        exits.enter_context(self.process)
        exits.callback(self.process.terminate)

    @property
    def text(self):
        return self.screen.read_text(errors="replace")

    def expect(self, lines):
        skipping = False
        for promised in lines:
            if promised != "…":
                until(lambda: self._found(promised, skipping), 60, lambda: self.text)  # noqa: B023
            skipping = promised == "…"

    def _found(self, promised, skipping):
        ended = self.process.poll() is not None
        *whole, prompt = self.text.split("\n")
        for line in whole[self.read :]:
            self.read += 1
            if fits(promised, line):
                return True
            assert skipping, f"{promised!r} was promised in place of {line!r}:\n{self.text}"
        assert not ended, f"{promised!r} never came:\n{self.text}"
        if prompt.endswith(": ") and f"{promised} ".startswith(prompt):
            self._type(promised[len(prompt) :] + "\n")
        return False

    def _type(self, typed):
        with self.screen.open("a") as echo:
            echo.write(typed)
        self.process.stdin.write(typed.encode())
        self.process.stdin.flush()

    def ends(self):
        assert self.process.wait(60) == 0, self.text
        assert self.text.splitlines()[self.read :] == []


def something_waits(folder):
    with closing(Connection(f"unix://{folder}/.signoff/redis.sock")) as redis:
        return redis.call("ZCARD", keys.status(Status.WAITING))


def steps(page):
    """Each is a file's name with its text, or a command with its output. None goes on waiting."""
    for block in BLOCK.finditer(page):
        if block[1] == "console":
            for part in filter(None, re.split(r"(?m)^(?=\$ )", block[2])):
                lines = part.splitlines()
                yield "run", lines.pop(0)[2:] if part.startswith("$ ") else None, lines
        elif block[1] != "sh":
            yield "save", re.search(r"\sas\s`(\S+)`:\s+$", page[: block.start()])[1], block[2]


def test_the_tutorial_does_what_it_says(tmp_path_factory):
    # A short path, since Redis's socket is in it.
    folder, screens = tmp_path_factory.mktemp("t"), tmp_path_factory.mktemp("screens")
    up = waiting = last = None
    with ExitStack() as exits:
        for place, (kind, what, text) in enumerate(steps((ROOT / "docs/tutorial.md").read_text())):
            screen = screens / str(place)
            if kind == "save":
                (folder / what).write_text(text)
            elif what is None:
                waiting.expect(text)
                waiting.ends()
                waiting = None
            elif what.startswith("cd "):
                folder /= what.removeprefix("cd ")
            elif what == "signoff up":
                up = Terminal(f"{what} --port 0", folder, screen, exits)  # As the page allows.
                up.expect(text)
            elif up and not text:
                waiting = Terminal(what, folder, screen, exits)
                until(lambda: something_waits(folder), 60, lambda: waiting.text)  # noqa: B023
                assert waiting.text == ""
            else:
                if what.endswith(" ID"):
                    what = what.removesuffix("ID") + re.search(r"d[0-9a-f]{19}", last.text)[0]
                last = Terminal(what, folder, screen, exits)
                last.expect(text)
                last.ends()
        assert waiting is None
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(60) == 0, up.text
    assert list((folder / ".signoff").glob("appendonly*"))
