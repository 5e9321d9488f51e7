"""A quick look at many records in Redis: a few fields of each, with nothing checked."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from signoff.schemas.values import decoder
from signoff.store import keys
from signoff.store.connection import Connection

_MOST_BYTES = 200_000
# The records of as many keys as fit, and at least one. A key of the wrong type counts as missing.
_RECORDS = """
local records, room = {}, tonumber(ARGV[1])
for at, key in ipairs(KEYS) do
  local record = redis.pcall('HGET', key, 'record')
  records[at] = type(record) == 'string' and record or ''
  room = room - #records[at]
  if room <= 0 then break end
end
return records
"""


class _Request(Struct):
    policy: str
    agent: str = "anonymous"
    goal: str = ""


class _Action(Struct):
    name: str
    arguments: Any = {}


class _Evaluation(Struct):
    requirements: Any = None


class Glance(Struct):
    """Part of a Decision, under the same names and with the same defaults."""

    status: str
    request: _Request
    action: _Action | None = None
    evaluation: _Evaluation | None = None
    decided_by: Any = None
    votes: Any = None
    claim: Any = None
    fingerprint: str | None = None


class _Record(Struct):
    decision: Glance


_decode = decoder(_Record)


def read(redis: Connection, ids: Sequence[str]) -> Iterator[tuple[str, Glance | None]]:
    """None for a record that has left Redis, or is in a form that only a full reading can judge."""
    done = 0
    while some := ids[done : done + 100]:
        raws = redis.evaluate(_RECORDS, [keys.decision(name) for name in some], [_MOST_BYTES])
        for name, raw in zip(some, raws, strict=False):
            try:
                yield name, _decode(raw).decision
            except ValueError:
                yield name, None
        done += len(raws)
