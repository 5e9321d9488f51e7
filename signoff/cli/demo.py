"""`signoff demo`: real workers, on a Redis of its own that is thrown away afterwards."""

import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated, Any

import typer

from signoff.channels.desk import Desk
from signoff.channels.words import prose
from signoff.cli import demo_setup, demo_web, processes, views
from signoff.cli.demo_setup import STAND_IN, YOU
from signoff.cli.inbox import converse
from signoff.cli.output import AsJson, emit, err, out
from signoff.cli.services import PORT
from signoff.machine import answers, steps
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import admit
from signoff.settings import load_settings
from signoff.store.decisions import Store

_UNATTENDED_MODEL_SECONDS = 15  # Counted from the start, so that the whole demo fits in 30.
_ATTENDED_MODEL_SECONDS = 60
_SLACK_SECONDS = 2


def demo(
    channel: Annotated[str, typer.Option(help="The Slack channel for cards.")] = "#signoff-demo",
    approver: Annotated[
        str | None, typer.Option(help="Your Slack member id (U…), so that your clicks count.")
    ] = None,
    web: Annotated[
        bool, typer.Option("--web", help="Leave a web inbox running, full of examples.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, show_default="any free one", help="For --web.")
    ] = 0,
    json: AsJson = False,
) -> None:
    """Run the whole pipeline on a few examples. It needs no keys."""
    if web:
        demo_web.run(port, json=json)
        return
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

    config = demo_setup.read("demo.yaml")
    examples = config.pop("examples")
    config["roles"] = {"approvers": [YOU, STAND_IN, *filter(None, [approver])]}
    config["policies"]["support"]["chooser"] = "llm" if claude else {"priority": ["refund"]}
    if slack:
        for policy in config["policies"].values():
            policy["approval"]["channel"] = channel

    processes.stop_on_signals()
    with ExitStack() as stack:
        store, worker, environment = demo_setup.start(stack, config, narrate)
        if slack and approver:
            port = 0 if settings.slack_app_token else PORT
            stack.enter_context(
                processes.signoff("the server", "serve", "--port", str(port), **environment)
            )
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
    narrate(
        "\nNext: `signoff demo --web` shows the web inbox. `signoff init` writes your own "
        "configuration, and `signoff up` runs it."
    )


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
        if self._store.apply(decision.id, partial(steps.cancel, by=STAND_IN)).events:
            err.print(f"The demo cancels this one and moves on: {problem}")

    def _get_an_answer(self, decision: Decision) -> None:
        if not self._attended:
            self.let_slack_catch_up()
            err.print("There is no terminal to ask, so the demo answers in a person's place.")
            self._desk.answer(decision.id, answers.approve, name=STAND_IN, via="demo")
        elif self._in_slack:
            out.print("Waiting for your answer in Slack…")
        else:
            with suppress(EOFError):
                converse(self._desk, decision, YOU)
            latest = self._store.get(decision.id)
            if (latest.status, latest.round) == (Status.WAITING, decision.round):  # Skipped.
                self._store.apply(decision.id, partial(steps.cancel, by=YOU))
            out.print()

    def let_slack_catch_up(self) -> None:
        until = time.monotonic() + _SLACK_SECONDS
        self._worker.wait_until(
            lambda: (
                time.monotonic() > until
                or not any(self._store.load(played)[0].notify for played in self._played)
            )
        )
