"""What an agent knows. The user's facts and the tools' results are never mixed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from signoff.client.functions.tool import as_json
from signoff.policies.masking import Mask
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot
from signoff.schemas.parameters import walk
from signoff.schemas.request import Request, read
from signoff.schemas.values import dumps

# In characters. At four bytes each they still leave over half of a request's megabyte.
ONE_OBSERVATION = 20_000
_IN_FULL = 80_000
_IN_ALL = 100_000
_BRIEFLY = 200


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, the mark of the cut included."""
    if len(text) <= limit:
        return text
    return text[: limit - 3] + "..." if limit > 3 else text[: max(0, limit)]


class Secrets:
    """The secrets that a run and its children have met, so that later text cannot repeat them."""

    _urls: Sequence[str] = ()  # On the class, since what the first release pickled lacks it.

    def __init__(self) -> None:
        self._seen: list[Action] = []
        self._returned: dict[str, Any] = {}

    def note(self, observation: dict[str, Any], mask: Mask) -> bool:
        """Whether it holds any secret, which a mask made before this may not know."""

        def inside(value: object) -> list[dict[str, Any]]:
            return [{k: v} for part in walk(value) for k, v in part.items() if mask.hides(k)]

        if found := inside(observation):
            self._seen.append(Action.model_construct(name="seen", arguments={"found": found}))
        for secret in inside(observation.get("result")):
            self._returned.update(secret)
        urls = re.findall(r"\b\w{2,20}://[^\s\"'\\]{1,2000}", dumps(observation.get("result")))
        self._urls = [*self._urls, *(url for url in urls if mask.text(url) != url)][-20:]
        return bool(found)

    def mask(self, privacy: Privacy, space: ActionSpace, snapshot: AgentSnapshot) -> Mask:
        request = Request(policy="agent", action_space=space, snapshot=snapshot)
        return Mask(privacy.mask, request, *self._seen, unmask=privacy.unmask)

    def lend(self, snapshot: AgentSnapshot) -> AgentSnapshot:
        """Add what tools returned, such as a session token, so that `Mask.restore` can find it."""
        taken = {name for part in walk(snapshot.facts) for name in part}
        latest = list(self._returned.items())[-20:]
        lent = {k: v for k, v in latest if k not in taken and len(ascii(v)) <= 8000}
        facts = {**snapshot.facts, "returned_secrets": lent} if lent else snapshot.facts
        facts = {**facts, "returned_urls": self._urls} if self._urls else facts
        return snapshot.model_copy(update={"facts": facts})


@dataclass
class Memory:
    """One run's observations: as they were, and as the model is told them."""

    secrets: Secrets = field(default_factory=Secrets)
    observations: list[dict[str, Any]] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    naming: dict[str, Any] | None = None
    """The `run` and `metadata` that later steps keep. What the first release pickled lacks it."""

    def recall(self) -> list[str]:
        """The newest in full, older ones in brief, and the oldest as a count."""
        lines: list[str] = []
        size = 0
        for line in reversed(self.told):
            lines.append(line if size + len(line) <= _IN_FULL else clip(line, _BRIEFLY))
            size += len(lines[-1])
            if size > _IN_ALL:
                lines[-1] = f"({len(self.told) - len(lines) + 1} earlier ones are left out)"
                break
        return lines[::-1]


@dataclass
class State:
    """`facts` and `entity_states` are yours: rules read them, and the agent never writes them."""

    facts: dict[str, Any] = field(default_factory=dict)
    entity_states: dict[str, Any] = field(default_factory=dict)
    observed_at: datetime | str | None = None
    _memory: Memory = field(default_factory=Memory, init=False, repr=False)

    @property
    def observations(self) -> list[dict[str, Any]]:
        """Those of the latest run, and of any steps since."""
        return self._memory.observations

    def snapshot(self) -> dict[str, Any]:
        """A copy of the facts, with the observations under `observations`."""
        return self._with(self._memory)

    def _with(self, memory: Memory) -> dict[str, Any]:
        return {**as_json(self.facts), "observations": as_json(memory.observations)}

    def _for_rules(self) -> AgentSnapshot:
        given = {name: getattr(self, name) for name in AgentSnapshot.model_fields}
        return read(AgentSnapshot, as_json(given))
