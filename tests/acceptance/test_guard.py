"""What the guard shows is what runs."""

import array
import asyncio
import io
import itertools
import logging
import sqlite3
import tempfile
import threading
import uuid
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial, wraps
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
  asked:
    default_tier: 3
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


class Record(dict):
    def __init__(self):
        self.iban = IBAN


OBJECTS = [
    *(Record(), httpx2.Request("POST", "http://bank.test", content=IBAN)),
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


class Shop:
    def __init__(self):
        self.orders = {order: {"state": "open"} for order in "ABC"}
        self.ibans, self.stats, self.seen = dict.fromkeys("ABC", IBAN), Counter(), set()
        self.balance, self.last, self.history = 100, "", []
        self.ids, self.turns = (f"id{n}" for n in range(9)), itertools.cycle("ab")
        self.numbers, self.payee, self.home = iter(range(10**12)), Payee(), {"iban": IBAN}

    def cancel(self, order):
        self.orders[order]["state"] = "cancelled"

    def count(self, order):
        self.stats["n"] += 1

    def number(self, order):
        return next(self.ids), next(self.turns), next(self.numbers)

    @cached_property
    def region(self):
        return "EU"

    def locate(self, order):
        return self.region

    def debit(self, order):
        self.balance -= 1
        self.last = order
        self.history.append(order)
        return self.balance, self.last, len(self.history)

    def search(self, order):
        for name, entry in self.orders.items():
            if name == order:
                entry["state"] = "cancelled"

    def refund(self, order):
        return self.ibans[order], self.home["iban"], self.payee.iban, self.balance

    def refund_another(self, order):
        order = chr(ord(order) + 1)
        return self.ibans[order]

    def refund_through(self, order):
        return self.ibans[order], self.refund("B")

    def refund_either(self, order):
        return self.ibans[order and "B"], [self.ibans[order] for order in "A"]


class Branch(Shop):
    def debit(self, order):
        return super().debit(order)


def approving(stack, client, first=lambda: None):
    """Each decision is approved by a person, once `first` has run."""
    alice = stack.user("U01ALICE")

    def submit(request, submit=client._backend.submit):
        card = stack.card(decision := submit(request))
        first()
        alice.click(card, "Approve")
        return decision

    client._backend.submit = submit


def in_turn(client, method, policy):
    """Three calls are all submitted, and then each is claimed after the one before has run."""
    together, turn, claim = threading.Barrier(3), threading.Lock(), client._backend.claim
    client.after_submit = lambda: together.wait(20)
    client._backend.claim = lambda *a: (turn.acquire(timeout=20), claim(*a))[1]

    def call(order):
        try:
            client.guard(policy)(method)(order)
        finally:
            turn.release()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, "ABC"))
    return [client.get(one).execution for one in client.ids]


@pytest.mark.parametrize(
    "method",
    [Shop().cancel, Shop().count, Shop().debit, Shop().search, Shop().locate, Branch().debit],
    ids=lambda method: method.__qualname__,
)
def test_calls_that_rules_approve_work_on_one_object_side_by_side(client, method):
    assert in_turn(client, method, "free") == ["succeeded"] * 3


def test_calls_that_wait_for_a_person_do_not_mind_each_others_entries(stack, client):
    class Busy(Shop):
        def work(self, order):
            self.orders[order]["state"] = "cancelled"
            if order not in self.seen and self.ibans.get(order, ""):
                self.seen.add(order)
                del self.ibans[order]
            return self.count(order), self.number(order), self.locate(order)

    approving(stack, client)

    assert in_turn(client, Busy().work, "asked") == ["succeeded"] * 3
    assert client.shown["self"]["ids"] == "<generator>"
    assert client.shown["self"]["ibans"] == dict.fromkeys("ABC", IBAN)


@pytest.mark.parametrize(
    ("policy", "method", "change"),
    [
        ("free", "refund", lambda shop: shop.ibans.update(A="XX00")),
        ("free", "refund", lambda shop: shop.home.update(iban="XX00")),
        ("free", "refund", lambda shop: setattr(shop.payee, "iban", "XX00")),
        ("asked", "refund", lambda shop: shop.ibans.update(A="XX00")),
        ("asked", "debit", lambda shop: setattr(shop, "balance", 9999)),
        ("asked", "refund_another", lambda shop: shop.ibans.update(B="XX00")),
        ("asked", "refund_through", lambda shop: shop.ibans.update(B="XX00")),
        ("asked", "refund_either", lambda shop: shop.ibans.update(B="XX00")),
    ],
)
def test_a_change_to_what_a_method_will_use_stops_it(stack, client, policy, method, change):
    shop = Shop()
    if policy == "asked":
        approving(stack, client, lambda: change(shop))
    else:
        client.after_submit = lambda: change(shop)

    with pytest.raises(Conflict, match="self has changed"):
        client.guard(policy)(getattr(shop, method))("A")


def test_an_edit_is_held_to_the_entry_that_it_looks_up(stack, client):
    shop, alice = Shop(), stack.user("U01ALICE")

    def edit():
        alice.submit(alice.open(stack.card(client.last), "Modify"), {"order": "B"})
        card = stack.card(client.last, round=2)
        shop.ibans["B"] = "XX00"
        alice.click(card, "Approve")

    client.after_submit = edit
    with pytest.raises(Conflict, match="self has changed"):
        client.guard("asked")(shop.refund)("A")


def test_a_large_store_is_named_with_the_entry_that_is_looked_up(client):
    shop, guard = Branch(), client.guard("free")
    shop.ibans |= dict.fromkeys(range(20_000), "x" * 100)

    assert guard(shop.refund)("A")[0] == IBAN
    assert client.shown["self"]["ibans"] == {"A": IBAN, "...": "<dict of 20,003>"}

    guard(shop.debit)("A")
    everything = client.shown["self"]
    assert (everything["ibans"], everything["payee"]) == ("<dict of 20,003>", {"iban": IBAN})


def test_a_cached_property_is_left_for_the_method_to_compute(client):
    class Lazy(Payee):
        @cached_property
        def bank(self):
            raise RuntimeError(f"no bank for {self.iban}")

        @client.guard("free")
        def pay(self, amount):
            return amount or self.bank

    lazy = Lazy()
    assert lazy.pay(5) == 5
    assert client.shown["self"] == {"bank": "<not computed yet>", "iban": IBAN}
    lazy.bank = "DNB"
    lazy.pay(5)
    assert client.shown["self"]["bank"] == "DNB"


@pytest.mark.parametrize(
    "make",
    [
        tempfile.SpooledTemporaryFile,
        partial(tempfile.SpooledTemporaryFile, 1),
        tempfile.TemporaryFile,
    ],
)
def test_a_file_without_a_name_is_shown_by_its_contents_and_left_where_it_was(client, make):
    with make() as file:
        file.write(IBAN.encode())
        client.guard("free")(pay)(file, 5)

        assert (client.shown["iban"], file.tell()) == (IBAN, len(IBAN))


def test_a_response_is_shown_by_its_contents(client):
    payee, guard = Payee(), client.guard("free")
    payee.iban = httpx2.Response(200, text=IBAN)

    guard(pay)(payee.iban, 5)
    assert client.shown["iban"]["content"] == IBAN
    guard(payee.pay)(5)
    assert client.shown["self"]["iban"]["content"] == IBAN


def test_an_argument_whose_data_cannot_be_read_in_place_is_refused(client):
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        for value in (archive, httpx2.Response(200, content=iter([b"NO93"]))):
            with pytest.raises(InvalidAction, match=r"^iban cannot be shown"):
                client.guard("free")(pay)(value, 5)
    assert client.ids == []


def rows():
    yield


async def later_rows():
    yield


LAZY = [rows, later_rows, contextmanager(rows), lambda: map(print, [1]), lambda: asyncio.sleep(0)]
LAZY += [lambda: enumerate(rows()), lambda: zip([1], enumerate(rows()), strict=True)]
LAZY += [lambda: iter(print, None)]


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


def test_a_call_may_return_its_finished_work_numbered(client):
    def export():
        return enumerate(zip("a", ["b"], strict=True))

    assert list(client.guard("free")(export)()) == [(0, ("a", "b"))]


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
