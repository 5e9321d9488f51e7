"""Every key that Signoff keeps in Redis.

    signoff:decision:ID     hash     `version`, nonce included; `record` and `outlets`, opaque;
                                     `size`, `coming` and `trail`, the bytes that it counts as;
                                     `judged`, what it was last judged by; `run_writes`, how often
                                     it has moved its run's version; `written`, when it was last
                                     saved, if that was after it ended; `burst`, its shared card
    signoff:audit:ID        list     its events, oldest first
    signoff:key:DIGEST      string   the id for an agent's idempotency key
    signoff:all             zset     ids; they sort by age, so every score is 0
    signoff:status:STATUS   zset     ids, likewise
    signoff:agent:DIGEST    zset     ids of one agent's decisions, likewise
    signoff:open:DIGEST     zset     those of them that are open
    signoff:unknown         zset     ids that are claimed and have no outcome
    signoff:ended           zset     ids by when they ended, for retention
    signoff:archive:state   hash     the database's `name`, and how many `writes` and decisions
                                     (`held`) it must have; `moves`, a guard; the workers' `after`;
                                     their `problem`, and `problem_until`; `expired`, a time
    signoff:archive:later   zset     ended ids that were put off, by when their wait begins
    signoff:archive:marks:… set      hashes of the ids and runs that are archived
    signoff:archive:turn    string   the worker that is archiving; expires
    signoff:archive:wanted  zset     archived ids that a client is waiting for; expires
    signoff:changed         zset     ids with a change that is yet to be fanned out to the outlets
    signoff:owed:OUTLET     zset     ids on which an outlet after the first has a job
    signoff:due             zset     ID:LANE:TICKET by deadline, retry time or end of lease
    signoff:sent:QUEUE      zset     ID:LANE:TICKET by its message's stamp
    signoff:turns:QUEUE     zset     agents by their last turn in a queue, while it has a backlog
    signoff:line:LIMIT      zset     ID:LANE:TICKET by rank, waiting for room at a rate limit
    signoff:part:LIMIT:…    zset     those of them with one priority and one agent, likewise
    signoff:parts:LIMIT     zset     the keys of those parts, by priority and whose turn is next
    signoff:lines           hash     each rate limit that has a line
    signoff:gate:NAME:…     …        a limit's recent `calls`, if it is `shut`, its `ramp`, and
                                     which priorities in its line have had a `turn`; expire
    signoff:limit:DIGEST    zset     "AMOUNT ID" by time, with their sum beside it in :total; expire
    signoff:denied:DIGEST:all  zset  people's denials of one agent's action, by when they lapse
    signoff:denied:DIGEST   string   one such denial, as the first release writes it; expires
    signoff:edited:DIGEST   zset     ids in which people changed that action, by when they lapse
    signoff:run:DIGEST      hash     one agent's run: an entry for each id; `version` and `bytes`
    signoff:run:DIGEST:turn:N  string  for a moment: a claim has asked for a recheck at version N
    signoff:rechecks:DIGEST zset     one policy's ids that want a recheck, or * for all; expires
    signoff:stored          zset     agent:NAME by its bytes; `all`, and `coming`, which is reserved
    signoff:max-stored      string   the workers' SIGNOFF_MAX_STORED; expires
    signoff:pauses          hash     what is paused
    signoff:tokens          hash     bearer tokens, by their SHA-256
    signoff:tokens:limited  hash     auditors' and expiring ones, hidden from the first release
    signoff:operations:due  stream   operations that are yet to be chained
    signoff:operations:removed  stream  retention's removals, until they are summed into one
    signoff:operations:trail  list   the chained operations; :chain says where that ends
    signoff:webhooks        hash     by lane, the webhooks that workers have
    signoff:webhook:LANE:…  …        whether one is `failing`, its `streak`, its `problem`; expire
    signoff:workers         zset     each worker's description, by when it last reported
    signoff:metrics         hash     counters
    signoff:policies        zset     names, by when a worker last vouched for them
    signoff:fingerprints    hash     by name, the version of each policy that is in force
    signoff:vouched         zset     fingerprints, by when an approve worker last had them loaded
    signoff:texts           hash     each version of a policy, by its fingerprint
    signoff:reload          string   names the latest `signoff reload`; expires
    signoff:secret          string   the key for sampling, and for digests of critical values
    signoff:group:GROUP     string   a Slack user group's members; expires
    signoff:group:GROUP:…   string   its look-up's `state`: asking, failed or person; expires
    signoff:groups-paused   string   Slack's Retry-After for all such look-ups; expires
    signoff:sockets         zset     each server's Socket Mode, by when it last reported; expires
    signoff:address:DIGEST  string   who owns an e-mail address in Slack, with :state; expire
    signoff:addresses-paused  string  Slack's Retry-After for all such look-ups; expires
    signoff:gathering:DIGEST  string  the latest similar requests, which may form a burst; expires
    signoff:burst:ID        string   the card that they share; expires
    signoff:waiting:changes stream   waiting ids that have changed, while a server reads it; expires
    signoff:directory       hash     the roles, people, auditors and operators that workers have
    signoff:twins:…         …        see twins.py
    signoff:grant:ID, signoff:grants:…      see grants.py
    signoff:login:…, signoff:logins         see logins.py
    signoff:sign-on:…       …        see sign_ons.py
    propose, llm, approve, notify    Celery's lists of messages
    OUTLET                  list     the same, for each outlet after the first

Waiting clients listen on the channel signoff:wake, which carries the ids that have ended. The
channel signoff:confirm and the key signoff:probe are written to, and never hold anything.
"""

import hashlib
from functools import lru_cache

from signoff.schemas.values import encode

AGENT = "signoff:agent:"
ALL = "signoff:all"
ARCHIVE = "signoff:archive:state"
ARCHIVE_LATER = "signoff:archive:later"
ARCHIVE_TURN = "signoff:archive:turn"
ARCHIVE_WANTED = "signoff:archive:wanted"
CHANGED = "signoff:changed"
DUE = "signoff:due"
POLICIES = "signoff:policies"
ENDED = "signoff:ended"
FINGERPRINTS = "signoff:fingerprints"
GROUPS_PAUSED = "signoff:groups-paused"
SOCKETS = "signoff:sockets"
KEY = "signoff:key:"
LINES = "signoff:lines"
MARKS = "signoff:archive:marks:"
MAX_STORED = "signoff:max-stored"
METRICS = "signoff:metrics"
WORKERS = "signoff:workers"
OPERATIONS_DUE = "signoff:operations:due"
PART = "signoff:part:"
PAUSES = "signoff:pauses"
RELOAD = "signoff:reload"
RUN = "signoff:run:"
SECRET = "signoff:secret"
STORED = "signoff:stored"
TEXTS = "signoff:texts"
TOKENS = "signoff:tokens"
UNKNOWN = "signoff:unknown"
VOUCHED = "signoff:vouched"
WAKE = "signoff:wake"


def decision(decision_id: str) -> str:
    return f"signoff:decision:{decision_id}"


def audit(decision_id: str) -> str:
    return f"signoff:audit:{decision_id}"


def idempotency(agent: str, key: str) -> str:
    return KEY + digest(agent, key)


def status(name: str) -> str:
    return f"signoff:status:{name}"


@lru_cache(maxsize=1024)
def agent(name: str) -> str:
    return AGENT + digest(name)


@lru_cache(maxsize=1024)
def open_for(name: str) -> str:
    return f"signoff:open:{digest(name)}"


def run(agent: str, name: str) -> str:
    return RUN + digest(agent, name)


def turn_in(run: str, version: str) -> str:
    return f"{run}:turn:{version}"


def rechecks(policy: str) -> str:
    return f"signoff:rechecks:{digest(policy)}"


def line(limit_name: str) -> str:
    return f"signoff:line:{limit_name}"


def part_of_line(limit_name: str, priority: int, agent: str) -> str:
    return f"{PART}{limit_name}:{priority}:{digest(agent)}"


def parts(limit_name: str) -> str:
    return f"signoff:parts:{limit_name}"


def had_turn(limit_name: str, priority: int) -> str:
    return rate_limit(limit_name, f"turn:{priority}")


def turns(queue: str) -> str:
    return f"signoff:turns:{queue}"


def rate_limit(name: str, part: str) -> str:
    return f"signoff:gate:{name}:{part}"


def limit(*what: object) -> str:
    return f"signoff:limit:{digest(*what)}"


def precedents(subject: str) -> tuple[str, str, str]:
    """An action's denials, its edits, and the single denial that the first release keeps."""
    return f"signoff:denied:{subject}:all", f"signoff:edited:{subject}", f"signoff:denied:{subject}"


def owed(outlet: str) -> str:
    return f"signoff:owed:{outlet}"


def sent(queue: str) -> str:
    return f"signoff:sent:{queue}"


def group(group_id: str) -> str:
    return f"signoff:group:{group_id}"


def group_lookup(group_id: str) -> str:
    return f"signoff:group:{group_id}:state"


def digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:32]
