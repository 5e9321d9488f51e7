"""What the guard shows is what runs."""

import array
import asyncio
import io
import logging
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial, wraps
from types import SimpleNamespace
from typing import Annotated

import anyio
import httpx2
import pytest
from pydantic import BaseModel, Field, Json, PlainSerializer, SecretStr, model_serializer

from signoff import Client, ConfigError, Conflict, InvalidAction, NotApproved
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
roles:
  finance: [U01ALICE]
policies:
  free:
    default_tier: 1
  refunds:
    default_tier: 1
    rules:
      - {name: large, when: 'action.arguments.amount > 100', tier: 3}
      - {name: never, when: 'action.arguments.amount == 13', deny: Never.}
    approval: {channel: C0REFUNDS, role: finance}
"""
IBAN = "NO9386011117947"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


class Watched(Client):
    """An agent of its own, which keeps its decisions and can act just after it submits one."""

    def __init__(self, url):
        super().__init__(url)
        self.ids, self.after_submit = [], lambda: None
        self.guard = partial(self.guard, agent=uuid.uuid4().hex)
        submit = self._backend.submit

        def noting(request):
            decision = submit(request)
            self.ids.append(decision.id)
            self.after_submit()
            return decision

        self._backend.submit = noting

    @property
    def last(self):
        return self.get(until(lambda: self.ids)[-1])

    @property
    def shown(self):
        return self.last.action.arguments


@pytest.fixture
def client(stack):
    with Watched(stack.url) as client:
        yield client


def pay(iban, amount):
    return iban, amount


def pay_to(amount, iban):
    return iban, amount


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Payee:
    def __init__(self):
        self.iban = IBAN

    def pay(self, amount):
        return self.iban, amount

    def __call__(self, amount):
        return self.pay(amount)

    @property
    def account(self):
        return self.iban

    def by_property(self, amount):
        return self.account, amount

    def by_name(self, amount):
        return vars(self)["iban"], amount

    def by_closure(self, amount):
        return (lambda: self.iban)(), amount

    def by_handing_on(self, amount):
        return Payee.pay(self, amount)

    def close(self):
        """Only a library's objects are taken for connections."""


class Heir(Payee):
    def pay(self, amount):
        return super().pay(amount)


class Slotted:
    __slots__ = ("__iban",)

    def __init__(self):
        self.__iban = IBAN

    def pay(self, amount):
        return self.__iban, amount


class Constant:
    iban = IBAN

    @classmethod
    def pay(cls, amount):
        return cls.iban, amount


class Office:
    def __init__(self):
        self.payee = Payee()

    def pay(self, amount):
        return self.payee.pay(amount)


BOUND = {
    "positional": partial(pay, IBAN),
    "keyword": partial(pay_to, iban=IBAN),
    "nested": partial(logged(partial(logged(pay), IBAN))),
    "partial of a method": partial(Payee().pay),
    "decorated method": logged(Payee().pay),
    "method": Payee().pay,
    "callable": Payee(),
    "property": Payee().by_property,
    "vars": Payee().by_name,
    "closure": Payee().by_closure,
    "handed on": Payee().by_handing_on,
    "super": Heir().pay,
    "slots": Slotted().pay,
    "class method": Constant.pay,
    "delegate": Office().pay,
}


@pytest.mark.parametrize("kind", BOUND)
def test_a_value_that_the_callable_brings_is_shown(client, kind):
    assert client.guard("refunds")(BOUND[kind])(5) == (IBAN, 5)
    assert IBAN in str(client.shown)
    assert client.shown["amount"] == 5


def test_what_a_partial_binds_to_variable_arguments_is_shown(client):
    def pay_all(*ibans, **notes):
        return ibans, notes

    paying = client.guard("free")(partial(pay_all, IBAN, memo="rent"))

    assert paying("SE45") == ((IBAN, "SE45"), {"memo": "rent"})
    assert client.shown == {"*ibans": [IBAN], "ibans": ["SE45"], "memo": "rent"}


class Excluded(BaseModel, extra="forbid"):
    iban: str = Field(IBAN, exclude=True)


class Private(BaseModel, extra="forbid"):
    _iban: str = IBAN


class Extra(BaseModel, extra="allow"):
    pass


class Shortened(BaseModel):
    iban: Annotated[str, PlainSerializer(lambda iban: iban[:2])] = IBAN


class Summarised(BaseModel):
    iban: str = IBAN

    @model_serializer
    def summary(self):
        return "a payee"


class Outer(BaseModel):
    payees: list[Excluded] = [Excluded()]


@dataclass
class Derived:
    def __post_init__(self):
        self.iban = IBAN


OBJECTS = [
    *(kind() for kind in (Payee, Slotted, Constant, Excluded, Private, Shortened, Summarised)),
    *(Outer(), Derived(), Extra(iban=IBAN), SimpleNamespace(iban=IBAN), Constant),
    *(io.StringIO(IBAN), {"to": IBAN}.values(), httpx2.URL(f"http://bank.test/{IBAN}")),
    *({"to": [Payee()]}, iter([IBAN]), partial(pay, IBAN), Payee().pay, ValueError(IBAN)),
]


@pytest.mark.parametrize("payee", OBJECTS, ids=lambda payee: type(payee).__name__)
def test_an_argument_is_shown_by_what_it_holds_and_arrives_as_itself(client, payee):
    def send(to):
        return to

    if isinstance(payee, BaseModel | Derived):
        send.__annotations__["to"] = type(payee)

    assert client.guard("free")(send)(payee) is payee
    assert IBAN in str(client.shown["to"])
    assert " at 0x" not in str(client.shown)


def test_a_serializer_that_loses_nothing_keeps_its_form_for_rules(client):
    class Order(BaseModel):
        at: Annotated[datetime, PlainSerializer(lambda at: at.isoformat(" "))]
        lines: Json[list[int]] = Field(alias="Lines")

    @client.guard("free")
    def place(order: Order, sizes):
        pass

    place(Order(at=datetime.fromtimestamp(60, UTC), Lines="[1]"), array.array("i", [2]))

    assert client.shown == {
        "order": {"at": "1970-01-01 00:01:00+00:00", "Lines": "[1]"},
        "sizes": [2],
    }


def test_a_parameter_that_is_only_named_like_an_object_is_an_argument(client):
    guard = client.guard("free")

    @guard
    def book(cls, seat):
        return cls

    class Desk:
        @staticmethod
        @guard
        def book(cls, seat):
            return cls

    for booking in (book, Desk.book, partial(book, seat="1A")):
        assert booking(cls="first", seat="1A") == "first"
        assert client.shown == {"cls": "first", "seat": "1A"}
    assert Desk.book("first", "1A") == "first"
    assert client.shown == {"cls": "first", "seat": "1A"}


@pytest.mark.parametrize(
    "value", [(n for n in [1]), {"rows": map(str, [1])}, {1: "a", "1": "b"}, ["x" * 999] * 1001]
)
def test_a_value_that_cannot_be_shown_is_named_and_nobody_is_asked(client, value):
    guard = client.guard("free")

    for paying in (partial(guard(pay), value), guard(partial(pay, value))):
        with pytest.raises(InvalidAction, match=r"^iban cannot be shown"):
            paying(5)
    assert client.ids == []


def test_methods_run_side_by_side_on_an_object_with_connections_and_a_history(stack, client):
    together = threading.Barrier(4)
    client.after_submit = lambda: together.wait(20)

    class Till:
        currency = "EUR"

        def __init__(self, db, http):
            self.db, self.http, self.signoff = db, http, stack.client
            self.lock, self.log = threading.Lock(), logging.getLogger("till")
            self.iban, self.count, self.paid, self.orders = IBAN, 0, [], {}
            self.feed = (n for n in [1])

        @client.guard("refunds")
        def refund(self, amount):
            with self.lock:
                self.db.execute("select 1")
                self.log.debug("%s", self.http.build_request("GET", "/"))
                self.count += 1
                self.paid.append(amount)
                self.orders[amount] = self.iban + self.currency

    db = sqlite3.connect(":memory:", check_same_thread=False)
    with closing(db), httpx2.Client() as http, ThreadPoolExecutor(4) as pool:
        till = Till(db, http)
        list(pool.map(till.refund, [1, 2, 3, 4]))

        assert (till.count, sorted(till.paid)) == (4, [1, 2, 3, 4])
        assert client.shown["self"] == {"currency": "EUR", "iban": IBAN}

        client.after_submit, till.feed = lambda: None, None
        client.guard("free")(pay)(till, 5)
        assert client.shown["iban"]["db"] == "<Connection>"


def test_a_method_of_a_librarys_client_is_guarded_without_its_workings(client):
    with httpx2.Client(headers={"X-Key": "hunter2"}) as http:
        client.guard("free")(http.close)()

        assert (http.is_closed, client.shown) == (True, {})


def test_a_repeated_key_finds_its_decision_from_another_object_with_the_same_values(client):
    guard = client.guard("refunds", key=lambda amount: f"pay-{amount}")
    first, second = Payee(), Payee()
    second.started = datetime.now(UTC)

    guard(first.pay)(5)
    with pytest.raises(Conflict, match="already been claimed"):
        guard(second.pay)(5)
    for payee in (first, second):
        with pytest.raises(NotApproved, match="Never"):
            guard(payee.pay)(13)
    assert len(set(client.ids)) == 2


@pytest.mark.parametrize("name", ["self", "iban", "bound"])
def test_a_value_that_changes_after_it_was_shown_stops_the_call(client, name):
    payee, guard = Payee(), client.guard("refunds")
    client.after_submit = lambda: setattr(payee, "iban", "XX00")
    paying = {
        "self": guard(payee.pay),
        "iban": partial(guard(pay), payee),
        "bound": guard(partial(pay, payee)),
    }[name]

    with pytest.raises(Conflict, match=r"^(self|iban) has changed since it was shown"):
        paying(5)
    assert client.last.execution == "failed"


def test_an_approver_reads_bound_values_without_secrets_and_edits_only_the_rest(stack, client):
    class Bank:
        iban, api_key, pin = IBAN, "sk-live-0123456789", SecretStr("tr0ub4dor")

        @client.guard("refunds")
        def pay(self, amount, memo: Excluded):
            return self.iban, self.api_key, self.pin.get_secret_value(), amount, memo.iban

    alice = stack.user("U01ALICE")
    with ThreadPoolExecutor() as pool:
        paying = pool.submit(Bank().pay, 500, Excluded(iban="SE45"))
        try:
            card = stack.card(client.last)
            assert IBAN in card.text
            assert "sk-live" not in card.text
            assert "tr0ub4dor" not in client.last.to_json()
            edit = ("modify", client.last.id, "--as", "U01ALICE", "--set", 'self={"iban": "XX"}')
            refused = stack.cli(*edit)
            assert (refused.returncode != 0, client.last.round) == (True, 1)
            assert "sk-live" not in refused.stderr
            dialog = alice.open(card, "Modify")
            assert "sk-live" not in str(vars(dialog))
            assert not alice.submit(dialog, {"amount": "300", "memo": '{"iban": "DK50"}'}).errors
            alice.click(stack.card(client.last, round=2), "Approve")
            assert paying.result(30) == (IBAN, Bank.api_key, "tr0ub4dor", 300, "DK50")
        finally:
            client.cancel(client.last.id)
    assert "sk-live" not in str(stack.events(client.last))


def rows():
    yield


async def later_rows():
    yield


LAZY = [rows, later_rows, contextmanager(rows), lambda: map(print, [1]), lambda: asyncio.sleep(0)]


@pytest.mark.parametrize("make", LAZY)
def test_a_call_that_returns_its_work_undone_is_not_a_success(client, make):
    guard = client.guard("free")

    def export(*_):
        return make()

    async def export_async(*_):
        return make()

    for call in (
        guard(export),
        lambda: asyncio.run(guard(export_async)()),
        lambda: guard.run({"name": "export"}, export),
        lambda: asyncio.run(guard.run_async({"name": "export"}, export_async)),
    ):
        with pytest.raises(ConfigError, match="the call returned a"):
            call()
        assert client.last.execution == "failed"


def test_an_object_with_an_async_call_is_awaited(client):
    class Sender(Payee):
        async def __call__(self, amount):
            return self.pay(amount)

    assert asyncio.run(client.guard("refunds")(Sender())(5)) == (IBAN, 5)
    assert client.shown == {"amount": 5, "self": {"iban": IBAN}}


def test_a_claim_is_taken_back_even_if_its_task_is_cancelled_again_and_again(client):
    @client.guard("free")
    async def refund():
        pytest.fail("it ran")

    async def main():
        claim, loop = client._backend.claim, asyncio.get_running_loop()
        with anyio.CancelScope() as scope:
            client._backend.claim = lambda *a: (loop.call_soon_threadsafe(scope.cancel), claim(*a))
            await refund()

    asyncio.run(main())

    assert client.last.execution == "failed"
