"""What is done to the installation itself is in a chained trail, which shows any tampering."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial

import pytest

from signoff.audit.verify import verify_redis
from signoff.store import chain, keys, operations, tokens
from signoff.store.decisions import Store
from signoff.store.operations import CHAIN, REMOVED, TRAIL
from signoff.store.pauses_and_limits import Pause, pause, pauses, resume
from tests.acceptance import test_audit
from tests.acceptance.test_audit import FORMATS, KEY, decode, encode, exported, verify
from tests.support.history import CONFIG
from tests.support.stack import Stack
from tests.support.waiting import until

signoff, server, books = test_audit.signoff, test_audit.server, test_audit.books
BOT = Pause(agent="bot", by="ann", reason="=1+1 \x1b[2J")


def operate(store):
    pause(store, BOT)
    pause(store, Pause(by="ben"))
    resume(store, BOT)


def kinds(store):
    return [entry["kind"] for entry in operations.entries(store)]


def test_every_operation_is_in_the_trail_with_or_without_a_worker(tmp_path, signoff, monkeypatch):
    with Stack(tmp_path, CONFIG, slack=False, SIGNOFF_AUDIT_KEY=KEY) as stack:
        monkeypatch.setenv("SIGNOFF_REDIS_URL", stack.url)
        monkeypatch.setenv("LOGNAME", "ann")
        run = partial(signoff, group=())
        made = run("token", "create", "--agent", "bot", "--policy", "refunds")
        secret = made.out.strip()
        run("pause", "--agent", "bot", key="a typo")
        done = signoff("verify", "--json")
        assert (done.code, done.rows[-1]["operations_awaiting_seal"]) == (0, 2)

        stack.worker()
        denied = stack.waiting(stack.submit("refunds", "refund", {"amount": 300}))
        run("deny", denied.id, "--as", "ann")
        run("lift", denied.id, "--as", "ben")
        run("resume", "--agent", "bot")
        stack.config_file.write_text(CONFIG.replace("15m", "20m"))
        assert run("reload").code == 0
        run("token", "revoke", secret)

        until(lambda: not signoff("verify", "--json").rows[-1]["operations_awaiting_seal"])
        done, shown = signoff("verify"), signoff("operations", "--json")
        assert (done.code, "and 6 operations" in done.out) == (0, True), done.out
        assert [row["kind"] for row in shown.rows] == [
            *("token_created", "paused", "lifted", "resumed", "reloaded", "token_revoked")
        ]
        assert [row["actor"] for row in shown.rows[1:4]] == ["ann", "ben", "ann"]
        assert denied.fingerprint in str(shown.rows[4])
        assert secret not in shown.out


def lines(books):
    return [decode(line) for line in books.redis.lrange(TRAIL, 0, -1)]


def put(books, entries, *, rehash=False, **end):
    if rehash:
        bodies = [{k: v for k, v in one.items() if k not in ("seq", "hash")} for one in entries]
        made, hashes = chain.link(chain.first_hash("operations", "", ""), 0, bodies)
        entries, end = map(decode, made), {"head": hashes[-1], "length": len(made), **end}
    books.redis.delete(TRAIL)
    books.redis.rpush(TRAIL, *map(encode, entries))
    books.redis.set(CHAIN, encode(decode(books.redis.get(CHAIN)) | end))


def blame_ben(books):
    return [entry | {"actor": "ben"} for entry in lines(books)]


TAMPERING = {
    "event 1 was changed": lambda b: put(b, blame_ben(b)),
    "event 2 was removed": lambda b: put(b, lines(b)[::2]),
    "reordered": lambda b: put(b, lines(b)[::-1]),
    "cut off after event 2 of 3": lambda b: b.redis.rpop(TRAIL),
    "all its events were removed": lambda b: b.redis.delete(TRAIL),
    "event 3 was added": lambda b: b.redis.delete(CHAIN),
    "event 2 is damaged": lambda b: b.redis.lset(TRAIL, 1, b"\xff"),
    "record in Redis is damaged": lambda b: b.redis.set(CHAIN, b"\xff"),
    "in Redis is damaged": lambda b: b.redis.set(TRAIL, "not a list"),
    "seal does not match": lambda b: put(b, blame_ben(b), rehash=True),
    "it was rewritten": lambda b: put(b, lines(b)[:2], rehash=True, sealed=2),
    "a key is missing": lambda b: put(b, blame_ben(b), rehash=True, key_id="0" * 8),
}


@pytest.mark.parametrize("cause", TAMPERING)
def test_tampering_is_named_in_redis_and_in_exports_and_no_worker_mends_it(books, signoff, cause):
    operate(books.store)
    TAMPERING[cause](books)

    copy = verify(signoff, exported(signoff, "csv", "--operations"))
    for done in (signoff("verify", "--json"), copy):
        assert (done.code, list(done.problems)) == (1, [None])
        assert done.problems[None].startswith("the trail of operations: ")
        assert cause in done.problems[None]
    assert cause in " ".join(signoff("operations").err.split())
    assert signoff("verify", "--since", "9d").code == 0

    with closing(Store(books.url, audit_key="next", old_keys=[KEY], worker=True)) as worker:
        pause(worker, BOT)
        assert not operations.settle(worker)
    assert len(pauses(books.store)) == 2
    assert signoff("verify", "--operations", key="next", old=KEY).code == 1


@FORMATS
def test_its_export_verifies_and_a_plain_export_is_as_it_was(books, signoff, tmp_path, format):
    before = test_audit.places(exported(signoff, format), format), signoff("verify", "--json").rows
    assert "is empty" in signoff("verify", "--operations").out
    operate(books.store)
    assert not resume(books.store, BOT)

    assert test_audit.places(exported(signoff, format), format) == before[0]
    assert signoff("verify", "--json").rows == [before[1][0] | {"operations": 3}]
    assert "\x1b" not in signoff("operations").out
    file = tmp_path / f"operations.{format}"
    assert "Exported 3 operations" in signoff("export", "--operations", "-o", file).err
    assert signoff("verify", file).out == "OK: 3 operations.\n"
    assert "SIGNOFF_AUDIT_KEY" in signoff("verify", file, key=None).out
    rows = test_audit.rows_of(file.read_text(), format)
    for wrong in (rows[1:], rows[:2], rows[::-1], [rows[0] | {"actor": "ben"}, *rows[1:]]):
        assert verify(signoff, test_audit.text_of(wrong, format)).code == 1
    for mistake in (("--resume",), ("--resume", "--operations"), ("--operations", "--facts")):
        done = signoff("export", "-o", file, *mistake)
        assert (done.code, "exported whole" in " ".join(done.err.split())) == (2, True)


def test_racing_writers_chain_each_entry_once(books):
    def write(number):
        with closing(Store(books.url, audit_key=[KEY, None][number % 2], worker=number < 2)) as own:
            for step in range(20):
                pause(own, Pause(agent=f"{number}-{step}"))
            return resume(own, BOT)

    pause(books.store, BOT)
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(write, range(6))) == 1
    operations.settle(books.store)

    assert len({(one["kind"], one["details"]["agent"]) for one in lines(books)}) == 122
    assert decode(books.redis.get(CHAIN))["sealed"] == len(lines(books)) == 122
    assert verify_redis(books.url, KEY) == []


def test_an_entry_outlives_a_writer_that_died_and_a_spoilt_one_holds_up_nothing(books):
    books.redis.xadd(keys.OPERATIONS_DUE, {"entry": "[]"})
    books.store.commit([], [operations.entry("paused", "ann")])
    assert (kinds(books.store), lines(books)) == (["damaged", "paused"], [])

    tokens.create(books.store, "agent", "bot", ())
    operations.settle(books.store)
    assert [one["kind"] for one in lines(books)] == ["damaged", "paused", "token_created"]


def test_an_entry_that_no_worker_seals_fails_after_a_while(books, monkeypatch):
    with closing(Store(books.url, audit_key=KEY)) as operator:
        pause(operator, BOT)
    monkeypatch.setattr("signoff.audit.trails.GRACE", timedelta(seconds=-1))
    [problem] = verify_redis(books.url, KEY)
    assert "event 1 is not sealed, and is old" in problem.cause

    operations.settle(books.store)
    assert verify_redis(books.url, KEY) == []


def test_what_retention_removed_is_told_apart_from_what_vanished(books, signoff):
    rows = test_audit.rows_of(exported(signoff, "jsonl"), "jsonl")
    heads = [row["decision"] + row["hash"] for row in rows if "end" in row][:2]
    assert books.store.purge(books.first)
    assert books.store.purge(books.id)
    books.redis.delete(keys.decision(books.last), keys.audit(books.last))
    books.redis.zrem(keys.ALL, books.last)

    for _ in ("waiting", "chained"):
        done = signoff("verify", books.id, books.last, "--json")
        assert "retention removed 2 of that period" in done.problems[books.id]
        assert "retention has no record" in done.problems[books.last]
        assert "retention removed 2" in signoff("show", books.first).err
        [row] = signoff("export", "--operations", "--json").rows
    total = sum(int(hashlib.sha256(head.encode()).hexdigest(), 16) for head in heads)
    assert int(row["details"]["digest"], 16) == total % 2**256

    put(books, [entry | {"actor": "ben"} for entry in lines(books)])
    assert "fails verification" in signoff("verify", books.id).out


def test_an_hour_of_retention_at_100_000_a_day_leaves_one_small_entry(books, monkeypatch):
    books.store.batch(*(operations.removed({f"d{n:019x}": "a" * 64}) for n in range(4200)))
    assert (operations.settle(books.store), lines(books)) == (False, [])

    monkeypatch.setattr(operations, "_REMOVALS_WAIT", timedelta(0))
    operations.settle(books.store)
    [line] = books.redis.lrange(TRAIL, 0, -1)
    assert (decode(line)["details"]["count"], books.redis.xlen(REMOVED)) == (4200, 0)
    assert len(line) < 400
