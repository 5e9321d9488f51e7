"""The audit key can be changed with decisions open, and one run verifies every period."""

import re
import subprocess
import textwrap
from contextlib import closing

import pytest

from signoff.audit.verify import verify_redis
from signoff.store import chain, operations
from signoff.store.decisions import Store, Write
from signoff.store.pauses_and_limits import Pause, pause
from signoff.store.sealing import key_id
from tests.acceptance import test_audit
from tests.acceptance.test_audit import FORMATS, KEY, exported, verify
from tests.support.history import CONFIG
from tests.support.stack import ROOT, Stack
from tests.support.waiting import until

signoff, server, books = test_audit.signoff, test_audit.server, test_audit.books
OLD, NEW = "the-old-key", "the-new-key"


def as_the_manual_says(env):
    section = (ROOT / "docs/audit.md").read_text().partition("## Changing the key")[2]
    script = textwrap.dedent(re.search(r"```sh\n(.*?) *```", section, re.S)[1])
    names = ("SIGNOFF_AUDIT_KEY", "SIGNOFF_OLD_AUDIT_KEYS")
    script += "printenv " + " ".join(names)
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    return dict(zip(names, done.stdout.split(), strict=True))


def test_the_manuals_steps_with_workers_that_differ(tmp_path, signoff, monkeypatch):
    with Stack(tmp_path, CONFIG, slack=False, SIGNOFF_AUDIT_KEY=OLD) as stack:
        monkeypatch.setenv("SIGNOFF_REDIS_URL", stack.url)

        def ask(amount):
            return stack.submit("refunds", "refund", {"amount": amount})

        def sealed():
            last = signoff("verify", "--json", **both).rows[-1]
            assert last["ok"], last
            return not last["awaiting_seal"] and not last["operations_awaiting_seal"]

        changed = as_the_manual_says(stack.env)
        new = changed["SIGNOFF_AUDIT_KEY"]
        both = {"key": new, "old": changed["SIGNOFF_OLD_AUDIT_KEYS"]}
        first = stack.worker()
        untouched, late = stack.ended(ask(5)), stack.ended(ask(6))
        left_open = stack.waiting(ask(300))
        with closing(Store(stack.url)) as operator:
            pause(operator, Pause(agent="bot"))
        until(sealed)
        assert signoff("export", "--output", "before.csv", key=OLD).code == 0
        assert signoff("export", "--operations", "--output", "operations.csv", key=OLD).code == 0
        first.kill()

        # The one that was restarted starts each chain, and the one that was not carries it on.
        stale = stack.spawn("worker", "--queues", "approve")
        stack.worker("--queues", "propose,notify", **changed)
        between = stack.ended(ask(7))
        stale.kill()
        assert signoff("approve", left_open.id, "--as", "ann", group=(), **both).code == 0
        stack.client.claim(late.id, late.action)
        until(sealed)

        assert signoff("export", "--output", "before.csv", "--resume", **both).code == 0
        assert signoff("export", "--output", "after.jsonl", **both).code == 0
        for file in ("before.csv", "operations.csv", "after.jsonl"):
            assert signoff("verify", file, **both).code == 0
            assert "a key is missing" in signoff("verify", file, key=new).out
        until(lambda: signoff("verify", "--operations", key=new).code == 0)
        done = signoff("verify", "--json", key=new)
        assert done.problems.keys() == {untouched.id, late.id, left_open.id, between.id}
        assert all(f"another key ({key_id(OLD)})" in one for one in done.problems.values())
        assert between.id in signoff("verify", key=OLD).out


def touch(books, key, *old, worker=True):
    """Add an event without the key, then save the decision with these."""
    books.refuse_unsealed()
    with closing(Store(books.url, audit_key=key, old_keys=old, worker=worker)) as store:
        saved = store.update(books.id, lambda record, now: Write(record))
        pause(store, Pause())
    return saved.chain


def test_keys_can_alternate_and_an_operators_wrong_one_spoils_nothing(books):
    for key in (NEW, KEY, NEW, "third"):
        touch(books, key)
    unsealed = touch(books, "a typo", worker=False)
    assert unsealed.sealed < unsealed.length
    sealed = touch(books, "a typo", "third", worker=False)
    assert sealed.sealed == sealed.length

    assert verify_redis(books.url, "third", [KEY, NEW]) == []
    found = verify_redis(books.url, "third", [KEY])
    assert [problem.decision for problem in found] == [books.id, None]
    assert all(f"a key is missing: it names another key ({key_id(NEW)})" in p.cause for p in found)

    with closing(Store(books.url, audit_key="third", old_keys=[KEY, NEW], worker=True)) as worker:
        operations.settle(worker)
    assert None not in [problem.decision for problem in verify_redis(books.url, "third")]


NAMES = [key_id(key) for key in (KEY, NEW, "mine", "")]


@pytest.mark.parametrize(
    "name",
    [*NAMES, "", "x", *(f"{NAMES[2]} {start}:{NAMES[1]}" for start in (0, 3, 4, 9, -1))],
)
def test_a_forged_chain_does_not_pass_by_renaming_its_key(books, name):
    for key in ("mine", None):
        books.forge(key, key_id=name, **({} if key else {"seal": ""}))
        assert [found.decision for found in verify_redis(books.url, NEW, [KEY, ""])] == [books.id]
        touch(books, NEW, KEY)
        assert [found.decision for found in verify_redis(books.url, NEW, [KEY])] == [books.id]


def test_an_empty_key_is_no_key(books, signoff):
    books.forge(key_id=key_id(""))
    books.edit("chain", seal=chain.seal("", "", [event["hash"] for event in books.events()]))

    assert list(signoff("verify", "--json", old=", ,").problems) == [books.id]


@FORMATS
def test_an_export_signed_with_an_earlier_key_needs_that_key(books, signoff, format):
    text = exported(signoff, format, key=OLD)

    assert verify(signoff, text, old=f"{NEW},{OLD}").code == 0
    assert "missing from SIGNOFF_OLD_AUDIT_KEYS" in verify(signoff, text).problems[books.id]


def test_an_earlier_key_may_hold_a_comma(books, signoff):
    key = "correct horse, battery staple"
    touch(books, key)

    for old in (f"{key},\n{KEY}", f"{NEW},{KEY}\n{key}"):
        assert signoff("verify", key="the-newest", old=old).code == 0
