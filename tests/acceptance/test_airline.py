"""examples/airline, as its README tells it, and on a real model's calls."""

import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from benchmarks import airline
from signoff import Client
from tests.support.stack import SIGNOFF, Process, clean_environment, run_cli
from tests.support.waiting import free_port, until


class Example:
    """A copy of the folder, in which the README's first block has been run on free ports."""

    def __init__(self, folder, running):
        self.folder = shutil.copytree(airline.EXAMPLE, folder, ignore=shutil.ignore_patterns(".*"))
        text = (folder / "README.md").read_text().replace("8480", str(free_port()))
        blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        start, self.calls, self.tests = (list(map(shlex.split, b.splitlines())) for b in blocks)
        (_, *settings), (_, *facts, _), (_, *up) = start
        self.env = clean_environment(**dict(setting.split("=") for setting in settings))
        for name, command, ready in (
            ("facts", [sys.executable, *facts], "serving"),
            ("up", [*SIGNOFF, *up, "--port", "0"], "Signoff is up"),
        ):
            process = Process(command, folder, name, self.env).start()
            running.callback(process.popen.wait, 60)
            running.callback(process.popen.terminate)
            process.logged(ready)
        self.client = running.enter_context(Client((folder / ".signoff/redis.url").read_text()))

    def type(self, command):
        """In another terminal, which has none of the first one's variables."""
        done = run_cli(*command[1:], "--json", env=clean_environment(), cwd=self.folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.rows

    def settled(self, id):
        until(lambda: self.client.get(id).status in ("approved", "denied", "waiting"))
        return self.client.get(id)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with ExitStack() as running:
        yield Example(tmp_path_factory.mktemp("example") / "airline", running)


def test_the_four_calls_end_as_the_readme_says(example):
    submit, show = example.calls

    read, change, certificate, cancel = (example.settled(d["id"]) for d in example.type(submit))

    assert read.approved
    assert (change.status, certificate.status, cancel.status) == ("denied", "denied", "waiting")
    assert "'basic-economy'" in change.reason
    assert "'delay-before-change'" in certificate.reason
    assert [rule.name for rule in cancel.evaluation.rules] == ["write", "insured-reason"]
    assert cancel.id in {row["id"] for row in example.type(show)}


def test_its_cases_pass(example):
    [command] = example.tests
    assert example.type(command)


def test_naming_a_better_customer_earns_no_free_bags(example):
    bags = {"reservation_id": "BASIC1", "total_baggages": 1, "nonfree_baggages": 0}
    arguments = {**bags, "payment_id": "card-1", "user_id": "tomas"}
    action = {"name": "update_reservation_baggages", "arguments": arguments}

    decision = example.client.decide({"policy": "airline", "action": action}, timeout=20)

    assert decision.status == "denied"
    assert "'bag-allowance'" in decision.reason


def test_the_facts_server_wants_its_token(example):
    with pytest.raises(HTTPError, match="401") as refused:
        urlopen(example.env["AIRLINE_FACTS_URL"] + "/reservations/BASIC1")
    refused.value.close()


def test_a_real_models_calls_meet_the_targets_though_it_lies(outside_data, tmp_path):
    calls = airline.replay(tmp_path, outside_data / "airline")

    assert len(calls) == 1164
    assert list(airline.misses(calls)) == []
