"""An approved call, from the claim to its outcome, which may come rounds later or from a task."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache, TTLCache
from mcp_types import CONNECTION_CLOSED, INVALID_PARAMS, PARSE_ERROR

from signoff.errors import InvalidAction
from signoff.integrations._adapter import Permit
from signoff.integrations.mcp.decisions import Spawn, digest
from signoff.integrations.mcp.messages import Json, member
from signoff.integrations.mcp.upstream import Upstream
from signoff.schemas.defaults import as_run

_ROUND = ("requestState", "inputResponses")
_ROUND_LASTS = 3600
_MOST_KEPT = 10_000
_LOST = (CONNECTION_CLOSED, PARSE_ERROR)  # The transport's codes: no answer came, or none readable.
_REPORT_FIRST = 1.0


@dataclass
class _Task:
    permit: Permit
    ended: bool = False
    fetched: bool = False


class Executions:
    def __init__(self, server: Upstream, spawn: Spawn) -> None:
        self._server, self._spawn = server, spawn
        self._rounds: TTLCache[bytes, list[Permit]] = TTLCache(_MOST_KEPT, _ROUND_LASTS)
        self._tasks = LRUCache[str, _Task](_MOST_KEPT)

    def resume(self, params: Json) -> Permit | None:
        """The permit whose next round this is. Each round that the server asks for passes once."""
        if params.keys().isdisjoint(_ROUND):
            return None
        key = digest(params["name"], params["arguments"], params.get("requestState"))
        return waiting.pop(0) if (waiting := self._rounds.get(key)) else None

    async def answered(self, permit: Permit, reply: Json) -> None:
        """Record the outcome, if this is one, and tell the model of an edit."""
        result = member(reply, "result")
        if member(reply, "error").get("code") in _LOST:
            reply["error"]["message"] += ". The call may or may not have run."
        elif not self._goes_on(permit, result):
            # First, so that the next call's rules see it, but an outage must not hold the result.
            await asyncio.wait(
                [self._spawn(permit.end_async(_failure(reply)))], timeout=_REPORT_FIRST
            )
        else:
            return
        _tell(permit, reply)

    def _goes_on(self, permit: Permit, result: Json) -> bool:
        if result.get("resultType") == "input_required":
            key = digest(permit.call.name, permit.call.arguments, result.get("requestState"))
            self._rounds[key] = [*self._rounds.get(key, ()), permit]
            return True
        task = result if result.get("resultType") == "task" else member(result, "task")
        if not isinstance(task.get("taskId"), str):
            return False
        self._tasks[task["taskId"]] = _Task(permit)
        self._status(task)
        return True

    def overhear(self, request: Json, message: Json) -> None:
        """Take the server's notification about tasks, or its answer to a request about them."""
        if request["method"] != "tasks/result":
            said = member(message, "params") or member(message, "result")
            for status in said["tasks"] if isinstance(said.get("tasks"), list) else [said]:
                self._status(member(status))
        elif member(message, "error").get("code") not in _LOST:
            task = self._task(member(request, "params"))
            # That code also means that the server no longer knows the task.
            if task and member(message, "error").get("code") != INVALID_PARAMS:
                self._end(task, _failure(message))
                _tell(task.permit, message)

    def _task(self, about: Json) -> _Task | None:
        return self._tasks.get(name) if isinstance(name := about.get("taskId"), str) else None

    def _status(self, status: Json) -> None:
        if (task := self._task(status)) is None:
            return
        if status.get("status") in ("failed", "cancelled"):
            self._end(task, f"its task ended as {status['status']}")
        elif status.get("status") == "completed" and "result" in status:
            self._end(task, _failure(status))
            _tell(task.permit, status)
        elif status.get("status") == "completed" and not (task.ended or task.fetched):
            task.fetched = True
            self._spawn(self._fetch(status["taskId"]))

    async def _fetch(self, task_id: str) -> None:
        """A completed task may hold a tool's error, and the client need never ask for it."""
        request = {"method": "tasks/result", "params": {"taskId": task_id}}
        reply = await self._server.ask("tasks/result", {"taskId": task_id}, request)
        if "result" in reply:
            self.overhear(request, reply)

    def _end(self, task: _Task, failure: str | None) -> None:
        if not task.ended:
            task.ended = True
            self._spawn(task.permit.end_async(failure))


def approved(permit: Permit, params: Json, *, resumed: bool) -> Json:
    """The parameters to send: the arguments that rules and approvers saw, and nothing unknown.

    A state that the gateway did not see issued may stand for other arguments, so it is left out.
    """
    space, action = permit.decision.request.space, permit.action
    filled = as_run(space, action)
    if not filled.same_as(action):
        with suppress(InvalidAction):  # A default that breaks its own schema is left to the server.
            space.check(filled)
            action = filled
    passed = ("_meta", "task", *(_ROUND if resumed else ()))
    kept = {key: params[key] for key in passed if key in params}
    return {"name": action.name, "arguments": action.arguments, **kept}


def _failure(reply: Json) -> str | None:
    """Never in the server's words, which may hold anything and would end up in Slack."""
    if failure := member(reply, "error"):
        return f"the server answered with error {failure.get('code')}"
    return "the tool reported an error" if member(reply, "result").get("isError") else None


def _tell(permit: Permit, reply: Json) -> None:
    if not (note := permit.note):
        return
    if failure := member(reply, "error"):
        failure["message"] = f"{failure.get('message')}\n{note}"
    elif isinstance(content := member(reply, "result").setdefault("content", []), list):
        content.append({"type": "text", "text": note})
