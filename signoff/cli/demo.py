"""`signoff demo`: real workers, on a Redis of its own that is thrown away afterwards."""

import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML

from signoff.channels.desk import Desk
from signoff.channels.words import prose
from signoff.cli import processes, views
from signoff.cli.inbox import converse
from signoff.cli.output import AsJson, emit, err, out
from signoff.cli.services import PORT
from signoff.machine import answers, steps
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import admit
from signoff.schemas.values import encode
from signoff.settings import load_settings
from signoff.store.decisions import Store

_YOU = "you"
_STAND_IN = "the demo"
_UNATTENDED_MODEL_SECONDS = 15  # Counted from the start, so that the whole demo fits in 30.
_ATTENDED_MODEL_SECONDS = 60
_SLACK_SECONDS = 2


def demo(
    channel: Annotated[str, typer.Option(help="The Slack channel for cards.")] = "#signoff-demo",
    approver: Annotated[
        str | None, typer.Option(help="Your Slack member id (U…), so that your clicks count.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Run the whole pipeline on a few examples. It needs no keys."""
    settings = load_settings()
    claude, slack = settings.has_claude, bool(settings.slack_bot_token)
    attended = sys.stdin.isatty() and sys.stdout.isatty() and not json
    patience = _ATTENDED_MODEL_SECONDS if attended else _UNATTENDED_MODEL_SECONDS
    first_deadline = time.monotonic() + patience
    narrate = (err if json else out).print
    narrate(
        f"Claude ({settings.model}) chooses."
        if claude
        else "ANTHROPIC_API_KEY is not set, so a rule-based chooser stands in for Claude."
    )
    if not slack:
        narrate("SLACK_BOT_TOKEN is not set, so the terminal stands in for Slack.")
    else:
        hint = "" if approver else " To answer there, pass --approver with your member id."
        narrate(f"Cards go to {channel} in Slack.{hint}")

    config = YAML(typ="safe").load((files("signoff.cli") / "files/demo.yaml").read_text())
    examples = config.pop("examples")
    config["roles"] = {"approvers": [_YOU, _STAND_IN, *filter(None, [approver])]}
    config["policies"]["support"]["chooser"] = "llm" if claude else {"priority": ["refund"]}
    if slack:
        for policy in config["policies"].values():
            policy["approval"]["channel"] = channel

    processes.stop_on_signals()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="signoff-")))
        if server := processes.find_redis_server():
            url, _ = stack.enter_context(processes.local_redis(server, folder))
        else:
            narrate(
                "No redis-server is on PATH, so fakeredis stands in for it. "
                f"For the real one: {processes.install_command()}"
            )
            url = stack.enter_context(_fake_redis())
        (folder / "signoff.yaml").write_bytes(encode(config))
        environment = {
            "SIGNOFF_CONFIG": str(folder / "signoff.yaml"),
            "SIGNOFF_REDIS_URL": url,
            "SIGNOFF_LOG_LEVEL": "warning",
            "SIGNOFF_DATABASE_URL": "",  # A real archive is no place for these.
        }
        worker = stack.enter_context(processes.signoff("the worker", "worker", **environment))
        stack.callback(worker.kill)  # A model call still in hand is not worth waiting for.
        if slack and approver:
            port = "0" if settings.slack_app_token else str(PORT)
            stack.enter_context(
                processes.signoff("the server", "serve", "--port", port, **environment)
            )
        store = stack.enter_context(closing(Store(url)))
        stage = _Stage(
            store, worker, first_deadline, attended=attended, in_slack=bool(slack and approver)
        )
        for number, example in enumerate(examples, 1):
            if not json:
                out.print()
                out.rule(f"{number}. {example['title']}", align="left")
            decision = stage.play(example)
            if json:
                emit(decision)
            else:
                out.print(views.detail(decision))
        stage.let_slack_catch_up()
    narrate("\nNext: `signoff init` writes your own configuration, and `signoff up` runs it.")


class _Stage:
    def __init__(
        self,
        store: Store,
        worker: processes.Child,
        model_deadline: float,
        *,
        attended: bool,
        in_slack: bool,
    ) -> None:
        self._store = store
        self._desk = Desk(store, None)
        self._worker = worker
        self._model_deadline = model_deadline
        self._attended = attended
        self._in_slack = in_slack
        self._played: list[str] = []

    def play(self, example: dict[str, Any]) -> Decision:
        decision = self._store.submit(admit(example["request"]))
        self._played.append(decision.id)
        asked = 0

        def settled() -> bool:
            nonlocal decision, asked
            decision = self._store.get(decision.id)
            if (
                not example.get("unanswered")
                and decision.status is Status.WAITING
                and asked < decision.round
            ):
                asked = decision.round
                self._get_an_answer(decision)
            if decision.status is Status.SELECTING and not asked:
                self._give_up_on_a_failing_model(decision)
            return decision.ended

        self._worker.wait_until(settled)
        return decision

    def _give_up_on_a_failing_model(self, decision: Decision) -> None:
        """Workers would go on trying for minutes, which suits an agent and not a spectator."""
        if decision.selection and decision.selection.failures:
            problem = prose(decision.reason)
        elif time.monotonic() > self._model_deadline:
            problem = "Claude has not answered in time"
        else:
            return
        if self._store.apply(decision.id, partial(steps.cancel, by=_STAND_IN)).events:
            err.print(f"The demo cancels this one and moves on: {problem}")

    def _get_an_answer(self, decision: Decision) -> None:
        if not self._attended:
            self.let_slack_catch_up()
            err.print("There is no terminal to ask, so the demo answers in a person's place.")
            self._desk.answer(decision.id, answers.approve, name=_STAND_IN, via="demo")
        elif self._in_slack:
            out.print("Waiting for your answer in Slack…")
        else:
            with suppress(EOFError):
                converse(self._desk, decision, _YOU)
            latest = self._store.get(decision.id)
            if (latest.status, latest.round) == (Status.WAITING, decision.round):  # Skipped.
                self._store.apply(decision.id, partial(steps.cancel, by=_YOU))
            out.print()

    def let_slack_catch_up(self) -> None:
        until = time.monotonic() + _SLACK_SECONDS
        self._worker.wait_until(
            lambda: (
                time.monotonic() > until
                or not any(self._store.load(played)[0].notify for played in self._played)
            )
        )


@contextmanager
def _fake_redis() -> Iterator[str]:
    from fakeredis import TcpFakeServer

    with TcpFakeServer(("127.0.0.1", 0)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}/0"
        finally:
            server.shutdown()
