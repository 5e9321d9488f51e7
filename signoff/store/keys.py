"""Every key that Signoff keeps in Redis.

    signoff:decision:ID     hash     `version`, and `record`, which Lua never looks into
    signoff:audit:ID        list     its events, oldest first
    signoff:key:DIGEST      string   the id for an agent's idempotency key
    signoff:all             zset     ids; they sort by age, so every score is 0
    signoff:status:STATUS   zset     ids, likewise
    signoff:due             zset     ID:LANE:TICKET by deadline, retry time or end of lease
    signoff:sent:QUEUE      zset     ID:LANE:TICKET by when its message was sent
    signoff:policies        zset     names, by when a worker last vouched for them
    signoff:group:GROUP     string   a Slack user group's members; expires
    propose, llm, approve, notify    Celery's lists of messages

Waiting clients listen on the channel signoff:wake, which carries the ids that have ended.
"""

import hashlib

from signoff.schemas.values import encode

ALL = "signoff:all"
DUE = "signoff:due"
POLICIES = "signoff:policies"
WAKE = "signoff:wake"


def decision(decision_id: str) -> str:
    return f"signoff:decision:{decision_id}"


def audit(decision_id: str) -> str:
    return f"signoff:audit:{decision_id}"


def idempotency(agent: str, key: str) -> str:
    return f"signoff:key:{digest(agent, key)}"


def status(name: str) -> str:
    return f"signoff:status:{name}"


def sent(queue: str) -> str:
    return f"signoff:sent:{queue}"


def group(group_id: str) -> str:
    return f"signoff:group:{group_id}"


def digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:32]
