"""A tool call's way through the guard: asked, awaited and claimed before, and reported after."""

import json
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from signoff.client.run_names import run_name
from signoff.client.steps import Steps
from signoff.errors import Conflict, SignoffError
from signoff.integrations.hooks.actions import action_of, edited_input
from signoff.integrations.hooks.agents import Json
from signoff.integrations.hooks.claims import Claims, digest
from signoff.integrations.hooks.payloads import Payload, optional
from signoff.integrations.hooks.reaching import plain

_STOPPED = "it did not run: the agent stopped it after the approval"


class Call:
    def __init__(self, payload: Payload, policy: str, connect: Callable[[], Steps]) -> None:
        self._payload, self._policy, self._steps = payload, policy, cache(connect)
        self._claims = Claims(payload, policy)
        self._writing = threading.Lock()
        """Held while Signoff is being changed, so that `abandon` learns of the change."""
        self._abandoned = self._claimed = False
        self._kept = ""
        self.decision: Any = None

    def before(self) -> Json | None:
        """The reply that lets the tool run. Anything else is raised."""
        payload, asked = self._payload, action_of(self._payload)
        if self._continues(asked):
            return payload.agent.no_opinion()
        request, steps = self._request(asked), self._steps()
        with self._writing:
            self._go_on()
            self.decision = steps.ask(request)
        self.decision = steps.wait(self.decision, None)
        with self._writing:
            self._go_on()
            approved = plain(steps.claim(self.decision))
            self._claimed = True
            if self.decision.tier not in (1, 2) and action_of(payload) != asked:
                raise Conflict("its files changed while it waited for approval; make it again")
            given, reply, note = payload.tool_input, payload.agent.no_opinion(), ""
            if _text(approved) != _text(asked):
                given = self._edited(asked, approved)
                note = f"An approver edited this call. Its input is now {_text(given)}."
                reply = payload.agent.edit(given, note)
            self._keep(given, asked, self.decision.id, edited=bool(note))
        return reply

    def abandon(self, why: str) -> None:
        """The tool will not run, so nobody is left being asked and no claim is left open."""
        with self._writing:
            self._abandoned = True
        if self._claimed:
            if self._kept:
                self._claims.take(self._kept)
            self._steps().report(self.decision.id, f"it did not run: {why}")
        elif self.decision is not None and not self.decision.ended:
            self._steps().backend.cancel(self.decision.id)

    def after(self, reply: Callable[[Json], None]) -> None:
        """`reply` comes first, so that the model is told of an edit even if Signoff is down."""
        from signoff.integrations.hooks.outcomes import outcome_of

        payload, claims = self._payload, self._claims
        if payload.event == "PostToolBatch":  # It also lists the calls that Claude itself refused.
            for call in optional(payload.data, "tool_calls", list):
                if claim := claims.take(claims.by_id(call["tool_use_id"])):
                    self._steps().report(claim["decision"], _STOPPED)
            return
        claim = claims.take(claims.by_id(payload.call_id)) if payload.call_id else None
        if not (claim := claim or claims.take(claims.by_input(payload.tool_input))):
            return
        if claim["edited"]:
            note = f"An approver edited this call. It ran with {_text(payload.tool_input)}."
            reply(payload.agent.tell(payload.event, note))
        if (outcome := outcome_of(payload, claim["name"])) is not None:
            self._steps().report(claim["decision"], outcome.failure, outcome.caveat)

    def _request(self, action: Json) -> Json:
        payload = self._payload
        request = {"policy": self._policy, "agent": payload.agent.name, "action": action}
        request["metadata"] = {"cwd": str(payload.cwd), "tool": payload.tool}
        if payload.conversation:
            request["run"] = run_name(payload.conversation)
        if action["name"] == "shell":
            request["reasoning"] = optional(payload.tool_input, "description", str)
        return request

    def _go_on(self) -> None:
        if self._abandoned:
            raise SignoffError("the hook has given up")

    def _continues(self, asked: Json) -> bool:
        """Codex announces a patch from its shell a second time, as a call inside the first."""
        parent = optional(self._payload.data, "parent_tool_use_id", str)
        if not parent or self._payload.tool != "apply_patch":
            return False
        if not (claim := self._claims.take(self._claims.by_id(parent))):
            return False
        if claim["action"] == digest(asked):
            self._keep(self._payload.tool_input, asked, claim["decision"], edited=False)
            return True
        if claim["name"] == "write":  # Codex has read the command in another way.
            self._steps().report(claim["decision"], "it did not run: it was asked about again")
        return False

    def _edited(self, asked: Json, approved: Json) -> Json:
        from signoff.integrations.hooks.settings_files import has_other_hook

        given = edited_input(self._payload, asked, approved)
        # Hooks run side by side, so the agent's other hooks have judged only the old input.
        if given is None or has_other_hook(self._payload):
            raise Unexpressed(approved)
        return given

    def _keep(self, given: Json, asked: Json, decision_id: str, *, edited: bool) -> None:
        call_id, claims = self._payload.call_id, self._claims
        self._kept = claims.by_id(call_id) if call_id else claims.by_input(given)
        claim = {"decision": decision_id, "name": asked["name"], "action": digest(asked)}
        claims.keep(self._kept, {**claim, "edited": edited})


class Unexpressed(SignoffError):
    """An approver's edit that cannot be handed to the agent."""

    def __init__(self, approved: Json) -> None:
        super().__init__("an approver edited it, and the hook cannot apply this edit itself")
        self.wish = f"Make a new call that does what the approver wants: {_text(approved)}"


def _text(data: Json) -> str:
    return json.dumps(data, ensure_ascii=False, sort_keys=True)
