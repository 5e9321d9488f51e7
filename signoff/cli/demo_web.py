"""`signoff demo --web`: an inbox that is left running, with a morning's requests in it."""

import shlex
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from signoff.channels.desk import Desk
from signoff.cli import demo_setup, processes
from signoff.cli.demo_setup import STAND_IN, YOU
from signoff.cli.output import emit, err, out
from signoff.cli.services import listen
from signoff.machine import answers
from signoff.schemas.actions import Action
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Status
from signoff.schemas.request import admit
from signoff.settings import Settings
from signoff.store import logins
from signoff.store.decisions import Store

_LINK_LASTS = timedelta(days=1)
# None of the user's settings holds here, so none can lead to Claude, Slack or a real service.
_UNSET = {
    str(field.validation_alias or f"SIGNOFF_{name.upper()}"): ""
    for name, field in Settings.model_fields.items()
}
_PAID = {"A-1017": 18.5, "A-1042": 640, "A-1063": 89}


def order(action: Action) -> dict[str, Any]:
    """The demo's lookup, in place of a shop's records."""
    number = action.arguments["order"]
    return {"paid": _PAID.get(number, 0), "carrier_status": "lost", "earlier_refunds": 0}


def run(port: int, *, json: bool) -> None:
    config = demo_setup.read("demo-web.yaml")
    examples = config.pop("examples")
    listen("127.0.0.1", port).close()  # A taken port is refused before anything starts.
    processes.stop_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        store, worker, environment = demo_setup.start(stack, config, err.print, **_UNSET)
        server = processes.signoff("the server", "serve", "--port", str(port), **environment)
        stack.enter_context(server)
        for example in examples:
            request = example["request"]
            for varying in example.get("each", [{}]):
                arguments = request["action"]["arguments"] | varying
                action = request["action"] | {"arguments": arguments}
                _play(store, worker, request | {"action": action}, example)
        # Its own word, since whatever answers on the port may be another program.
        server.wait_until(partial(logins.last_server, store))
        address = str(logins.last_server(store))
        link = logins.create_link(store, address, YOU, by=STAND_IN, lasting=_LINK_LASTS).url
        if json:
            emit({"url": link})
        else:
            redis = shlex.quote(environment["SIGNOFF_REDIS_URL"])
            out.print(
                f"The inbox is running. This link signs you in, once:\n\n{link}\n\n"
                f"For another: SIGNOFF_REDIS_URL={redis} signoff login --as {YOU}\n"
                "Nothing in it is real. Ctrl-C stops it, and forgets it all.",
                soft_wrap=True,
            )
        # Until Ctrl-C, or an error that says which of the two has stopped.
        worker.wait_until(lambda: server.exit_code is not None)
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
