"""`signoff demo --web`: an inbox that is left running, with a morning's requests in it."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from signoff.channels.desk import Desk
from signoff.cli import demo_setup, processes
from signoff.cli.demo_setup import STAND_IN, YOU
from signoff.cli.output import emit, err, out
from signoff.cli.services import accepts, listen
from signoff.machine import answers
from signoff.schemas.actions import Action
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Status
from signoff.schemas.request import admit
from signoff.store import logins
from signoff.store.decisions import Store

_HOST = "127.0.0.1"
_NO_KEYS = dict.fromkeys(("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "ANTHROPIC_API_KEY"), "")
_PAID = {"A-1017": 18.5, "A-1042": 640, "A-1063": 89}


def order(action: Action) -> dict[str, Any]:
    """The demo's lookup, in place of a shop's records."""
    number = action.arguments["order"]
    return {"paid": _PAID.get(number, 0), "carrier_status": "lost", "earlier_refunds": 0}


def run(port: int, *, json: bool) -> None:
    config = demo_setup.read("demo-web.yaml")
    examples = config.pop("examples")
    with listen(_HOST, port) as dry_run:
        port = dry_run.getsockname()[1]
    address = f"http://{_HOST}:{port}"
    processes.stop_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        store, worker, environment = demo_setup.start(stack, config, err.print, **_NO_KEYS)
        server = processes.signoff("the server", "serve", "--port", str(port), **environment)
        stack.enter_context(server)
        for example in examples:
            request = example["request"]
            for varying in example.get("each", [{}]):
                arguments = request["action"]["arguments"] | varying
                action = request["action"] | {"arguments": arguments}
                _play(store, worker, request | {"action": action}, example)
        server.wait_until(lambda: accepts(_HOST, port))
        link = logins.create_link(store, address, YOU, by=STAND_IN).url
        if json:
            emit({"url": link})
        else:
            out.print("The inbox is running. This link signs you in, once:\n")
            out.print(link, soft_wrap=True)
            out.print("\nNothing in it is real. Ctrl-C stops it, and forgets it all.")
        server.wait_until(lambda: False)


def _play(
    store: Store, worker: processes.Child, request: dict[str, Any], example: dict[str, Any]
) -> None:
    """Take one request as far as the example says, in the places of its agent and of a person."""
    name = store.submit(admit(request)).id
    worker.wait_until(lambda: (now := store.get(name)).ended or now.status is Status.WAITING)
    answer = partial(Desk(store, None).answer, name, name=STAND_IN, via="demo")
    if example.get("approve"):
        answer(answers.approve)
    if "deny" in example:
        answer(partial(answers.deny, **example["deny"]))
    if (decision := store.get(name)).approved and decision.action:
        store.claim(name, ClaimBody(action=decision.action))
        store.outcome(name, OutcomeBody(success=True))
