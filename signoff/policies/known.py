"""What Signoff itself knows about an action, as against what the request says."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Known:
    """A driver gathers it for the approve step. Only a masked copy of the lookups is stored."""

    lookups: Mapping[str, Any] = field(default_factory=dict)
    earlier: Sequence[dict[str, Any]] = ()
    unknown: Mapping[Path, str] = field(default_factory=dict)
    """Why there is nothing at a path, such as ("lookups", "booking"). What reads it is broken."""
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What was sent to the sources, and must be masked if one sends it back."""
    key: bytes = field(default=b"", repr=False)
    """For sampling and for digests. Without one, only a share of 1 is sampled."""

    def having(self, **values: Any) -> "Known":
        """With `lookups` or `earlier` given in full."""
        unknown = {path: why for path, why in self.unknown.items() if path[0] not in values}
        return replace(self, unknown=unknown, **values)

    def lacking(self, path: Path, why: str) -> "Known":
        return replace(self, unknown={**self.unknown, path: why})

    def failure(self, lookup: str) -> str | None:
        return self.unknown.get(("lookups", lookup)) or self.unknown.get(("lookups",))


NOTHING = Known(
    unknown={
        ("lookups",): "nothing was looked up",
        ("earlier",): "the run's earlier decisions are not known here",
    }
)


@cache
def in_process() -> Known:
    """Without Redis, the key lasts as long as the process."""
    return replace(NOTHING, key=secrets.token_bytes(32))
