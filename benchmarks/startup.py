"""How long a fresh process takes, against a Python that imports pydantic and defines one model."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import job
from benchmarks.measuring import compare, timed
from tests.support.stack import Stack

BASELINE = "import pydantic\nclass Model(pydantic.BaseModel):\n    name: str"


def run(folder: Path) -> None:
    python, signoff = (sys.executable, "-c"), str(Path(sys.executable).with_name("signoff"))
    request = job.request("instant")

    def submitting(*address: str) -> str:
        return f"from signoff import Client; Client(*{address}).submit({request})"

    with Stack(folder, job.CONFIG, slack=False) as stack:
        stack.server()  # No worker, which would take a core for what is submitted.
        token = stack.token(request["agent"], "instant")
        commands = {
            "import signoff": (*python, "import signoff"),
            "signoff --version": (signoff, "--version"),
            "from signoff import Client": (*python, "from signoff import Client"),
            "a first submit over HTTP": (*python, submitting(stack.http, token)),
            "a first submit over Redis": (*python, submitting(stack.url)),
            "signoff show": (signoff, "show", stack.client.submit(request).id),
            "pydantic and one model": (*python, BASELINE),
        }

        def milliseconds(command: tuple[str, ...]) -> float:
            start = partial(subprocess.check_output, command, env=stack.env, cwd=folder)
            return 1000 * timed(start)

        sides = {name: partial(milliseconds, command) for name, command in commands.items()}
        compare("from start to exit", sides, " ms", rounds=21, digits=0)
