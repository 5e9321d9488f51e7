"""The server's tools, whose schemas and descriptions go with each call to Signoff."""

import asyncio
import math
import time
from collections.abc import Callable

from mcp_types import METHOD_NOT_FOUND

from signoff.integrations._adapter import Refused
from signoff.integrations.mcp.messages import Json, member
from signoff.integrations.mcp.upstream import Upstream

_MOST_PAGES = 1_000
_LEAST_LIFE = 1.0  # Most servers give 0, which would have each call of a burst fetch the list.


class Tools:
    def __init__(self, server: Upstream) -> None:
        self._server = server
        self._known: dict[str, Json] = {}
        self._good_until = 0.0
        self._changes = 0
        self._fetching: asyncio.Task[dict[str, Json]] | None = None

    def changed(self) -> None:
        self._known, self._fetching = {}, None
        self._changes += 1

    def overhear(self, request: Json) -> Callable[[Json], None]:
        """What takes the answer to the client's own `tools/list`."""
        changes = self._changes

        def heard(reply: Json) -> None:
            page = member(reply, "result")
            if member(request, "params").get("cursor") or page.get("nextCursor"):
                self._known = {}  # Only a part, and what is known may be older than that.
            else:
                self._keep([page], changes)

        return heard

    async def find(self, name: str, call: Json) -> Json:
        """Empty if the server lists no such tool. It may still take the call."""
        if name in self._known and time.monotonic() < self._good_until:
            return self._known[name]
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch(call))
            # If every caller has left, asyncio would log its failure, with the server's words.
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        fetching = self._fetching
        try:
            return (await asyncio.shield(fetching)).get(name, {})
        except asyncio.CancelledError:
            if self._fetching is fetching:  # An answer that never comes must not stop later calls.
                self._fetching = None
            raise

    async def _fetch(self, call: Json) -> dict[str, Json]:
        changes, pages, params = self._changes, list[Json](), dict[str, object]()
        while len(pages) < _MOST_PAGES:
            reply = await self._server.ask("tools/list", params, call)
            if (failure := member(reply, "error")) and failure["code"] != METHOD_NOT_FOUND:
                raise Refused.because(f"the server did not list its tools: {failure['message']}")
            pages.append(member(reply, "result"))
            if not (cursor := pages[-1].get("nextCursor")):
                return self._keep(pages, changes)
            params = {"cursor": cursor}
        raise Refused.because(f"the server's list of tools has over {_MOST_PAGES:,} pages")

    def _keep(self, pages: list[Json], changes: int) -> dict[str, Json]:
        lists = (page["tools"] for page in pages if isinstance(page.get("tools"), list))
        listed = (member(tool) for tools in lists for tool in tools)
        found = {tool["name"]: tool for tool in listed if isinstance(tool.get("name"), str)}
        if changes == self._changes:
            # From 2026-07-28 on, a change is announced only to a client that has subscribed.
            lives = (page["ttlMs"] for page in pages if type(page.get("ttlMs")) in (int, float))
            life = max(min(lives, default=math.inf) / 1000, _LEAST_LIFE)
            self._known, self._good_until = found, time.monotonic() + life
        return found
