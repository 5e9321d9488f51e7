"""The audit trail shows who approved what, and any tampering with it, in Redis or in an export."""

import csv
import fcntl
import io
import json
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from typer.main import get_command

from signoff import Action, Conflict, Policy, Request, load_policies
from signoff.audit import formats
from signoff.audit.export import End
from signoff.audit.resume import rewind
from signoff.audit.trails import inspect
from signoff.audit.verify import Verifier, verify_redis
from signoff.channels.desk import Desk
from signoff.cli import app, main
from signoff.machine import answers, execution, steps
from signoff.machine.edges import note
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.record import FORMAT, Record
from signoff.schemas.values import decode, encode, parse
from signoff.store import chain, history, keys
from signoff.store.decisions import Store, Write
from signoff.store.history import Filter
from tests.support.history import CONFIG, play
from tests.support.stack import RedisServer, Stack
from tests.support.waiting import until

KEY = "the audit key"
COMMAND = get_command(app)  # Building it takes longer than most of these runs.
FORMATS = pytest.mark.parametrize("format", ["jsonl", "csv"])
REFUND = Action(name="refund", arguments={"amount": 300, "password": "hunter2-hunter2"})


@pytest.fixture
def signoff(monkeypatch, capsys, tmp_path):
    """Runs the command in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signoff.cli.app", COMMAND)

    def run(*arguments, key=KEY, old="", input=b"", group=("audit",)):
        monkeypatch.setenv("SIGNOFF_OLD_AUDIT_KEYS", old)
        monkeypatch.setenv("SIGNOFF_AUDIT_KEY", key or "")
        monkeypatch.setattr(sys, "argv", ["signoff", *group, *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        done = SimpleNamespace(code=stopped.value.code, out=out, err=err)
        if "--json" in arguments:
            done.rows = [json.loads(line) for line in out.splitlines()]
            done.problems = {r["decision"]: r["problem"] for r in done.rows if "problem" in r}
        return done

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    (folder / "signoff.yaml").write_text(CONFIG)
    redis = RedisServer(folder).start()
    yield redis.url, load_policies(folder / "signoff.yaml")
    redis.kill()


class Books:
    """Three sealed decisions, and ways to tamper with the middle one."""

    def __init__(self, url, policies, store):
        self.url, self.policies, self.store, self.redis = url, policies, store, store.redis
        self.redis.flushall()
        self.first = self.add(hours=72, answer="deny", agent="early")
        self.id = self.add(hours=48)
        self.last = self.add(hours=24, answer="expire", agent="läte")
        self.trail = keys.audit(self.id)

    def add(self, hours=0, answer="approve", action=REFUND, store=None, **request):
        at = datetime.now(UTC) - timedelta(hours=hours)
        request["action"] = action
        return play(store or self.store, self.policies["refunds"], request, at, answer, after=0).id

    def events(self):
        return [decode(line) for line in self.redis.lrange(self.trail, 0, -1)]

    def put(self, events):
        self.redis.delete(self.trail)
        self.redis.rpush(self.trail, *map(encode, events))

    def pick(self, *places):
        events = self.events()
        self.put([events[place] for place in places])

    def edit(self, part, **fields):
        record = decode(self.redis.hget(keys.decision(self.id), "record"))
        record[part].update(fields)
        self.redis.hset(keys.decision(self.id), "record", encode(record))

    def forge(self, key=None, **fields):
        """Name another approver, as carefully as someone can who lacks the real key."""
        events = self.events()
        events[-1]["actor"] = "ben"
        hashes = rehash(self.id, events)
        if key:
            fields["seal"] = chain.seal(key, "", hashes)
        self.put(events)
        self.edit("chain", head=hashes[-1], **fields)
        self.edit("decision", decided_by=["ben"])

    def refuse_unsealed(self, at=None, **more):
        def refuse(decision, now):
            return note(decision, at or now, "refused", "No.", by=decision.agent, **more)

        with closing(Store(self.url)) as keyless:
            keyless.apply(self.id, refuse)


def rehash(decision_id, events):
    head = chain.first_hash(decision_id, "refunds", "anonymous")
    for event in events:
        skipped = ("decision", "policy", "agent", "hash", "end")
        head = chain.next_hash(head, {k: v for k, v in event.items() if k not in skipped})
        event["hash"] = head
    return [event["hash"] for event in events]


@pytest.fixture
def books(server, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", server[0])
    with closing(Store(server[0], audit_key=KEY, worker=True)) as store:
        yield Books(*server, store)


def exported(signoff, format, *arguments, **options):
    return signoff("export", "--format", format, *arguments, **options).out


def verify(signoff, text, **options):
    return signoff("verify", "-", "--json", input=text.encode(), **options)


def rows_of(text, format):
    lines = text.splitlines()
    columns = formats.columns_in(lines[0])
    return [formats.from_line(line, columns) for line in lines[format == "csv" :]]


def text_of(rows, format):
    header = f"{formats.HEADER}\n" if format == "csv" else ""
    return header + "".join(formats.to_line(row, formats.Format(format)) for row in rows)


def places(text, format):
    return [(row["decision"], row["seq"]) for row in rows_of(text, format)]


def test_with_real_workers_everything_is_sealed_and_one_command_tells_it(
    tmp_path, signoff, monkeypatch
):
    config = CONFIG.replace("ann, ben", "U01ANN").replace("timeout: 15m", "channel: C0CARDS")
    with Stack(tmp_path, config, SIGNOFF_AUDIT_KEY=KEY) as stack:
        monkeypatch.setenv("SIGNOFF_REDIS_URL", stack.url)
        stack.claude.script("ticket 7", {"action": REFUND.model_dump(), "reasoning": "It is lost."})
        decision = stack.submit("refunds", goal="Resolve ticket 7", options=[{"name": "refund"}])
        assert verify_redis(stack.url, KEY) == []

        card = stack.start().card(decision)
        stack.user("U99OUT").click(card, "Approve")
        until(lambda: any(event["kind"] == "refused" for event in stack.events(decision)))
        stack.user("U01ANN").click(card, "Approve")
        decision = stack.ended(decision)
        stack.ended_card(decision)
        with pytest.raises(Conflict):
            stack.client.claim(decision.id, Action(name="refund", arguments={"amount": 9000}))
        stack.client.claim(decision.id, decision.action)
        stack.client.outcome(decision.id, success=True)

        def sealed():
            done = signoff("verify", "--json")
            assert done.code == 0, done.out
            return done.rows[-1]["sealed"] == 1 and not done.rows[-1]["awaiting_seal"]

        until(sealed)
        shown = " ".join(signoff("show", decision.id).out.split())
        summary = shown.partition("When Round")[0]
        for fact in (
            "Trail intact, sealed",
            "Decided by U01ANN (slack)",
            'Action shown refund amount: 300 password: "[masked]"',
            "Rules refund, medium",
            f"Fingerprint {decision.fingerprint}",
            f"{decision.model}: {decision.usage.input_tokens} tokens in",
            "U99OUT (slack), approve: You are not permitted",
            "claim: that is not the action that was approved",
            "it succeeded",
        ):
            assert fact in summary
        text = stack.cli("audit", "export").stdout
        assert "hunter2" not in text + shown
    assert stack.cli("audit", "verify", "-", input=text, SIGNOFF_REDIS_URL=None).returncode == 0


def executed(books, arguments, facts):
    action = Action(name="refund", arguments={"amount": 5, **arguments})
    made = books.add(action=action, snapshot={"facts": facts})
    books.id, books.trail = made, keys.audit(made)
    books.store.apply(made, partial(execution.claim, body=ClaimBody(action=action), pause=None))
    books.store.apply(made, partial(execution.report, body=OutcomeBody(success=True)))


def fault(books):
    return inspect(next(history.read(books.store, [books.id], events=True)))[1]


def test_an_untouched_trail_verifies_whatever_is_masked(books):
    books.policies = {"refunds": Policy(default_tier=1, mask=["success"], unmask=["token"])}
    arguments = {"token": "USDC", "url": "postgres://app:hunter22@db/x"}
    executed(books, arguments, {"authorization": {"status": "succeeded", "note": "it succeeded"}})
    assert books.events()[-1]["reason"] == "it succeeded"
    assert fault(books) is None
    books.edit("decision", unmasked=[])  # As a client of the first release saves it.
    assert fault(books) is None
    other = {"amount": 5, "token": "USDC", "url": "postgres://app:hunter22@evil/x"}
    books.edit("decision", action={"name": "refund", "arguments": other})
    assert "action is not the one" in fault(books)


@pytest.mark.parametrize("overlapping", ["[masked]fg", "ab[masked]"])
def test_a_trail_that_the_first_release_masked_verifies_and_still_shows_tampering(
    books, overlapping
):
    arguments = {"order": "A-1017", "page_token": "p2", "url": "a://u:pw@db", "note": "abcdefg"}
    executed(books, arguments, {"authorization": ["succeeded", "A-1017", "abcde", "cdefg"]})
    *events, outcome = books.events()
    hidden = {"order": "[masked]", "page_token": "[masked]", "note": overlapping}
    for event in events:
        if "action" in event:
            event["action"]["arguments"] = {"amount": 5, **arguments, **hidden}
    del outcome["details"]
    events.append(outcome | {"reason": "it [masked]"})
    books.edit("chain", head=rehash(books.id, events)[-1])
    books.put(events)
    assert fault(books) is None

    books.edit("decision", outcome={"success": False, "by": "a", "at": outcome["at"]})
    assert "disagree on its outcome" in fault(books)
    other = {"amount": 5, **arguments, "order": "B-2"}
    books.edit("decision", action={"name": "refund", "arguments": other})
    assert "action is not the one" in fault(books)


def change_actor(books):
    events = books.events()
    events[3]["actor"] = "ben"
    books.put(events)


def cut_and_cover_up(books):
    books.pick(0, 1, 2)
    books.edit("chain", length=3, sealed=3, head=books.events()[-1]["hash"])
    books.edit("decision", status="waiting", decided_by=[])


def rehash_only(books):
    events = books.events()
    events[1]["reason"] = "Another."
    rehash(books.id, events)
    books.put(events)


NOW = datetime.now(UTC)
IN_REDIS = {
    "event 4 was changed": change_actor,
    "event 2 was removed": lambda b: b.pick(0, 2, 3),
    "event 1 was removed": lambda b: b.pick(1, 2, 3),
    "reordered": lambda b: b.pick(0, 2, 1, 3),
    "event 4 is duplicated": lambda b: b.pick(0, 1, 2, 3, 3),
    "cut off after event 3 of 4": lambda b: b.pick(0, 1, 2),
    "event 5 was added": lambda b: b.redis.rpush(b.trail, encode(b.events()[3] | {"seq": 5})),
    "trail is missing": lambda b: b.redis.delete(b.trail),
    "event 2 is damaged": lambda b: b.redis.lset(b.trail, 1, b"\xff{"),
    "event 1 is damaged": lambda b: b.redis.set(b.trail, "not a list"),
    "is missing": lambda b: b.redis.delete(keys.decision(b.id)),
    "is damaged": lambda b: b.redis.hset(keys.decision(b.id), "record", "[]"),
    "stored record": lambda b: b.redis.set(keys.decision(b.id), "not a hash"),
    "status is denied, but its trail says approved": lambda b: b.edit("decision", status="denied"),
    "action is not the one": lambda b: b.edit("decision", action={"name": "refund"}),
    "who decided": lambda b: b.edit("decision", decided_by=["ben"]),
    "whether it was claimed": lambda b: b.edit("decision", claim={"at": NOW}),
    "its outcome": lambda b: b.edit("decision", outcome={"success": True, "by": "x", "at": NOW}),
    "policy or agent": lambda b: b.edit(
        "decision", request={"policy": "x", "action": {"name": "a"}}
    ),
    "last hash": rehash_only,
    "seal does not match": lambda b: b.forge(),
    "another key": lambda b: b.forge(key="a guess"),
    "it was rewritten": cut_and_cover_up,
    "its seal was removed": lambda b: b.forge(seal=""),
    "not sealed": lambda b: b.forge(seal="", sealed=0, wants_seal=False),
    "could not have": lambda b: b.refuse_unsealed(shown=True, action=Action(name="purge")),
    "is old": lambda b: b.refuse_unsealed(NOW - timedelta(minutes=6)),
    "in the future": lambda b: b.refuse_unsealed(NOW + timedelta(days=1)),
}


@pytest.mark.parametrize("cause", IN_REDIS)
def test_tampering_in_redis_is_named_there_and_in_its_exports(books, signoff, cause):
    IN_REDIS[cause](books)

    copies = [verify(signoff, exported(signoff, format)) for format in ("jsonl", "csv")]
    for done in (signoff("verify", "--json"), *copies):
        assert (done.code, list(done.problems)) == (1, [books.id])
        assert cause in done.problems[books.id]
    assert "fails verification" in signoff("show", books.id).out


def test_a_decision_that_is_hidden_from_the_index_is_found(books):
    books.redis.zrem(keys.ALL, books.id, books.last)
    books.redis.delete(keys.decision(books.last))
    books.store.purge(books.first)

    found = sorted(verify_redis(books.url, KEY))
    assert [problem.decision for problem in found] == [books.id, books.last]
    assert "removed from the index" in found[0].cause


def test_a_fresh_decision_cannot_pass_for_one_that_awaits_its_seal(books):
    books.id = books.add()
    books.edit("chain", seal="", sealed=0)

    assert [problem.decision for problem in verify_redis(books.url, KEY)] == [books.id]


def test_what_is_waiting_for_a_worker_is_not_tampering(books, signoff):
    fresh = books.add()
    old = steps.submit(Request(policy="refunds", action=REFUND), NOW - timedelta(days=9))
    with closing(Store(books.url)) as keyless:
        keyless.save(
            None, Write(Record(format=FORMAT, version=0, decision=old.decision), old.events)
        )
        keyless.claim(fresh, ClaimBody(action=REFUND))
        keyless.cancel(books.add(answer=None))
        Desk(keyless, None).answer(books.add(answer=None), answers.approve, name="ann", via="http")

    done = signoff("verify", "--json")
    assert (done.code, done.rows[-1]["awaiting_seal"]) == (0, 4)
    assert verify(signoff, exported(signoff, "jsonl")).code == 0
    [problem] = verify(signoff, exported(signoff, "csv", key=None)).problems.values()
    assert "export with SIGNOFF_AUDIT_KEY" in problem  # Only the answer needs vouching for.


@FORMATS
def test_an_export_is_judged_by_when_it_was_taken(books, signoff, monkeypatch, format):
    then = NOW - timedelta(hours=20)
    books.refuse_unsealed(then)
    assert signoff("verify").code == 1

    monkeypatch.setattr(history, "clock", lambda _: then + timedelta(seconds=1))
    assert verify(signoff, exported(signoff, format)).code == 0


def test_seals_without_a_key_fail_once_and_name_the_variable(books, signoff):
    for done in (
        signoff("verify", "--json", key=None),
        verify(signoff, exported(signoff, "csv"), key=None),
    ):
        assert (done.code, list(done.problems)) == (1, [None])
        assert "SIGNOFF_AUDIT_KEY" in done.problems[None]


def test_an_installation_without_a_key_still_has_its_hashes(books, signoff):
    books.redis.flushall()
    with closing(Store(books.url, worker=True)) as keyless:
        books.id = books.add(store=keyless)
    books.trail = keys.audit(books.id)

    done = signoff("verify", key=None)
    assert (done.code, "rewritten and hashed again would pass" in done.out) == (0, True)
    assert verify(signoff, exported(signoff, "jsonl", key=None), key=None).code == 0
    change_actor(books)
    assert f"{books.id}: event 4 was changed" in signoff("verify", key=None).out


def test_filters_and_ids_choose_what_is_verified_and_exported(books, signoff):
    change_actor(books)
    absent = "d" + "0" * 19

    assert signoff("verify", books.first, books.last.upper()).code == 0
    assert list(signoff("verify", books.id, absent, "--json").problems) == [books.id, absent]
    for only, filters in (
        (books.last, ("--since", "30h")),
        (books.first, ("--until", "60h")),
        (books.first, ("--agent", "early")),
        (books.last, ("--status", "expired", "--policy", "refunds")),
    ):
        assert signoff("verify", *filters, "--json").rows[-1]["decisions"] == 1
        done = signoff("export", *filters, "--json")
        assert {row["decision"] for row in done.rows} == {only}
        assert verify(signoff, done.out).code == 0
    assert signoff("export", "--policy", "deploys").out == ""


def test_a_time_in_the_far_future_is_after_every_decision(books, signoff):
    for option, found in (("--until", 3), ("--since", 0)):
        assert signoff("verify", option, "9999-01-01", "--json").rows[-1]["decisions"] == found


def test_a_misspelt_filter_does_not_read_as_an_all_clear(books, signoff):
    assert signoff("verify", "--policy", "refnds").out.startswith("Nothing was verified")


def test_a_forged_column_cannot_stand_in_front_of_the_real_one(books, signoff):
    header, *rows = exported(signoff, "csv").splitlines()
    forged = "\n".join([f"actor,{header}", *(f"ben,{row}" for row in rows)])

    done = verify(signoff, forged)
    assert (done.code, "a column is named twice" in done.err) == (2, True)


def test_a_trail_longer_than_one_read_is_read_whole(books, monkeypatch):
    for size in (1, 2, 3, 4):
        monkeypatch.setattr(history, "_EVENTS_AT_ONCE", size)
        assert verify_redis(books.url, KEY) == []


def edit_row(place, **fields):
    def edit(rows):
        rows[place] |= fields
        return rows

    return edit


def restamp(row, key=None, **fields):
    end = End.model_validate(row["end"] | fields).stamped(row["decision"], key)
    row["end"] = end.model_dump(exclude_defaults=True)


def forge_rows(rows, **end):
    rows[7]["actor"] = "ben"
    restamp(rows[7], head=rehash(rows[7]["decision"], rows[4:8])[-1], **end)
    for row in (rows[3], rows[11]):
        restamp(row)
    return rows


def drop_and_relink(rows, key=None):
    restamp(rows[11], key, follows=rows[0]["decision"])
    return rows[:4] + rows[8:]


IN_A_FILE = {
    "event 4 was changed": ("id", edit_row(7, actor="ben")),
    "event 3 was changed": ("id", edit_row(6, action={"name": "refund"})),
    "policy or agent of event 2": ("id", edit_row(5, agent="another")),
    "event 2 was removed": ("id", lambda r: r[:5] + r[6:]),
    "reordered": ("id", lambda r: [*r[:6], r[7], r[6], *r[8:]]),
    "event 2 is duplicated": ("id", lambda r: r[:6] + r[5:]),
    "event 1 is duplicated": ("id", lambda r: r[:8] + r[4:]),
    "trail is cut off": ("id", lambda r: r[:7] + r[8:]),
    "cut off after line": ("last", lambda r: r[:-1]),
    "export is cut off": ("id", lambda r: r[:8]),
    "start of the export is missing": ("first", lambda r: r[4:]),
    "removed or moved": ("id", lambda r: r[:4] + r[8:]),
    "duplicated or moved": ("first", lambda r: r + r),
    "does not follow": ("id", lambda r: r[:4] + r[8:] + r[4:8]),
    "`end` of its last event was changed": (
        "id",
        lambda r: edit_row(7, end=r[7]["end"] | {"last": True})(r)[:8],
    ),
    "`end` of its last event is damaged": ("id", edit_row(7, end=[])),
    "seal does not match": ("id", forge_rows),
    "seal was removed": ("id", lambda r: forge_rows(r, seal="", sealed=0)),
    "only part of the export is signed": ("last", drop_and_relink),
    "signature does not match": ("last", lambda r: drop_and_relink(r, "a guess")),
}


@FORMATS
@pytest.mark.parametrize("cause", IN_A_FILE)
def test_tampering_with_an_export_is_named(books, signoff, format, cause):
    whose, tamper = IN_A_FILE[cause]
    text = exported(signoff, format)
    assert text_of(rows_of(text, format), format) == text

    done = verify(signoff, text_of(tamper(rows_of(text, format)), format))
    assert done.code == 1
    named = [row["problem"] for row in done.rows if row.get("decision") == getattr(books, whose)]
    assert cause in " ".join(named)


def test_an_approval_cannot_be_added_to_an_export_as_if_it_awaited_its_seal(books, signoff):
    books.add(answer=None)
    rows = rows_of(exported(signoff, "jsonl", "--after", books.last), "jsonl")
    rows.append(rows[-1] | {"seq": 4, "kind": "approved", "status": "approved", "via": "slack"})
    del rows[-2]["end"]
    restamp(rows[-1], length=4, head=rehash(rows[0]["decision"], rows)[-1])

    [problem] = verify(signoff, text_of(rows, "jsonl")).problems.values()
    assert "event 4 is not sealed" in problem


def test_a_line_that_two_readers_could_take_differently_fails(books, signoff):
    text = exported(signoff, "jsonl", "--status", "approved")

    done = verify(signoff, text.replace('"actor":"ann"', '"actor":"ben","actor":"ann"'))
    assert done.problems == {books.id: "line 4 is damaged or cut off"}


@FORMATS
def test_a_file_cut_anywhere_fails_and_resumes_with_no_gap_or_duplicate(
    books, signoff, tmp_path, format
):
    file = tmp_path / f"audit.{format}"
    assert signoff("export", "--output", file).code == 0
    whole = file.read_bytes()
    breaks = [place for place, byte in enumerate(whole) if byte == ord("\n")][:-1]
    cuts = {0, 5, whole.index("ä".encode()) + 1, len(whole) - 2}
    cuts |= {place + shift for place in breaks for shift in (0, 1, 9)}

    for number, cut in enumerate(sorted(cuts)):
        file.write_bytes(whole[:cut])
        if cut > breaks[0]:
            assert list(Verifier(KEY).exported(whole[:cut].decode(errors="replace").splitlines()))
        if number % 4 and cut > 5:  # The rest skip the command line, which is the slow part.
            with file.open("a+b") as opened:
                after = rewind(opened, formats.Format(format), Filter(), KEY)[0].after
            ends = [end for end in breaks[3 + (format == "csv") :: 4] if end <= cut]
            assert after == [None, books.first, books.id][len(ends)]
            assert file.read_bytes() == whole[: ends[-1] + 1 if ends else 0]
            continue
        assert signoff("export", "--output", file, "--resume").code == 0
        assert places(file.read_text(), format) == places(whole.decode(), format)
        assert signoff("verify", file).code == 0


@FORMATS
def test_resuming_a_whole_export_adds_only_what_is_new(books, signoff, tmp_path, format):
    file = tmp_path / f"audit.{format}"
    signoff("export", "--output", file, "--resume", "--since", "60h")
    before = file.read_text()
    new = books.add(hours=5, answer=None)

    [report] = signoff("export", "--output", file, "--resume", "--since", "1h", "--json").rows
    assert (report["decisions"], report["open"]) == (1, 1)
    assert file.read_text().startswith(before)
    assert places(file.read_text(), format)[8:] == [(new, 1), (new, 2), (new, 3)]
    assert signoff("verify", file).code == 0


@FORMATS
def test_a_part_made_with_after_verifies_alone_and_joined_on(books, signoff, format):
    start = "".join(exported(signoff, format).splitlines(keepends=True)[:-8])
    rest = exported(signoff, format, "--after", books.first)

    assert [verify(signoff, text).code for text in (start, rest, start + rest)] == [1, 0, 0]


def test_no_file_is_overwritten_or_continued_by_mistake(books, signoff, tmp_path):
    file = tmp_path / "audit.jsonl"
    ours = exported(signoff, "jsonl", "--agent", "early")
    resume = ("--resume", "--agent", "early")
    for text, arguments, key, message in (
        (ours, (), KEY, "exists; add --resume"),
        (ours, ("--resume",), KEY, "exported with --agent early"),
        (ours, resume, None, "SIGNOFF_AUDIT_KEY"),
        (ours, (*resume, "--format", "csv"), KEY, "not a csv export"),
        ("my notes", resume, KEY, "not a jsonl export"),
        (signoff("show", books.id, "--json").out, resume, KEY, "not a jsonl export"),
    ):
        file.write_text(text)
        done = signoff("export", "--output", file, *arguments, key=key)
        assert (done.code, message in done.err, file.read_text()) == (2, True, text)
    with file.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "still writing" in signoff("export", "--output", file, *resume).err


def test_mistakes_name_their_fix(books, signoff):
    for arguments, message in (
        (("verify", "absent.csv"), "absent.csv: No such file"),
        (("verify", "a.csv", "b.csv"), "one export"),
        (("verify", "-", "--agent", "early"), "leave out the file"),
        (("verify", "-"), "not an export"),
        (("export", "--resume"), "needs --output"),
        (("export", "--after", "nonsense"), "a decision's id"),
        (("export", "--json", "--format", "csv"), "add --output"),
        (("show", "nonsense"), "no decision"),
    ):
        done = signoff(*arguments, input=b"name,amount\n")
        assert (done.code, message in done.err) == (2, True), done.err
    assert verify(signoff, "").code == 1


HOSTILE = [
    *("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1", "\xa0=1", "\uff1d1"),
    *("'=1", "'", 'a";=1', "a;  @b", "a\r\nb", 'a\\n\\"b",', "a\u2028b\x1b[2J\x85\0"),
]


def test_agents_text_is_never_a_formula_and_comes_back_exactly(books, signoff):
    numbers = parse("[19.90, 1e5, 1E+16, 1e-7, -0.0, 0.1234567890123456789012, 1" + "0" * 40 + "]")
    for text in HOSTILE:
        arguments = {"amount": 300, text: text, "numbers": numbers}
        books.add(agent=text, action=Action(name="refund", arguments=arguments))
    books.add(action=Action(name="refund", arguments={"amount": 300, "long": "x" * 200_000}))
    text, lines = exported(signoff, "csv"), exported(signoff, "jsonl")

    assert (verify(signoff, text).code, verify(signoff, lines).code) == (0, 0)
    for delimiter in ",;":
        cells = [c for row in csv.reader(text.splitlines(), delimiter=delimiter) for c in row]
        assert not [c for c in cells if c.lstrip(' "\xa0').startswith(tuple("=+-@\t\r\uff1d"))]
    in_csv, in_jsonl = (
        [row | {"end": None} for row in rows]
        for rows in (rows_of(text, "csv"), rows_of(lines, "jsonl"))
    )
    assert in_csv == in_jsonl
    assert set(HOSTILE) <= {row["agent"] for row in in_csv}
    assert verify(signoff, text.replace("'=1+1", "=1+1")).code == 1
    assert "\x1b" not in signoff("show", in_csv[-5]["decision"]).out


@FORMATS
def test_an_export_saved_again_on_windows_verifies(books, signoff, format):
    books.add(agent="two\nlines")
    text = exported(signoff, format)

    clean = verify(signoff, text)
    resaved = verify(signoff, "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"))
    assert (resaved.code, resaved.rows) == (0, clean.rows)


def test_an_operator_with_the_wrong_key_cannot_spoil_a_seal(books, signoff):
    waiting = books.add(answer=None)
    with closing(Store(books.url, audit_key="a typo")) as mistaken:
        mistaken.cancel(waiting)
    assert signoff("verify", "--json").rows[-1]["awaiting_seal"] == 1

    books.store.update(waiting, lambda record, now: Write(record))  # As the next worker does.

    done = signoff("verify", "--json")
    assert (done.code, done.rows[-1]["awaiting_seal"]) == (0, 0)


@FORMATS
def test_an_export_can_carry_the_masked_facts_under_its_signature(books, signoff, tmp_path, format):
    books.policies = {"refunds": Policy(default_tier=1, mask=["diagnosis"])}
    facts = {"paid": parse("19.90"), "note": "=1; =hunter2-hunter2", "diagnosis": "influenza"}
    made = books.add(snapshot={"facts": facts})
    with closing(Store(books.url)) as agent:  # No worker has said what its policy masks.
        agent.submit(Request(policy="refunds", action=REFUND, snapshot={"facts": facts}))
    file = tmp_path / f"audit.{format}"
    assert "19.90" not in exported(signoff, format)
    signoff("export", "--output", file, "--facts", "--until", "30h")
    assert "with --facts" in signoff("export", "--output", file, "--resume").err
    assert signoff("export", "--output", file, "--resume", "--facts").code == 0

    text = file.read_text()
    carried = [row["facts"] for row in rows_of(text, format) if "end" in row]
    masked = {"paid": 19.9, "note": "=1; =[masked]", "diagnosis": "[masked]"}
    assert carried == [{}, {}, {}, masked, None]
    assert ("19.90" in text, "influenza" in text, verify(signoff, text).code) == (True, False, 0)
    assert "its facts were changed" in verify(signoff, text.replace("19.90", "99")).problems[made]


def test_facts_cannot_be_added_to_an_export_or_taken_out_of_one(books, signoff):
    plain, full = (
        rows_of(exported(signoff, "jsonl", *more), "jsonl") for more in ((), ["--facts"])
    )
    stripped = [{name: row[name] for name in row if name != "facts"} for row in full]

    for rows in (stripped, edit_row(7, facts={})(plain), edit_row(5, facts={"paid": 9})(full)):
        assert books.id in verify(signoff, text_of(rows, "jsonl")).problems
