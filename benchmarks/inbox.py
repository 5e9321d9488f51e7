"""The web inbox with 10,000 waiting: its pages, 200 of them open at once, and its memory."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx2

from benchmarks import job
from benchmarks.measuring import megabytes, spread
from signoff import Decision
from tests.support.browser import WebUser
from tests.support.stack import Stack
from tests.support.waiting import until

WAITING, OPEN_PAGES, ROUNDS = 10_000, 200, 7
PEOPLE = ("ann", "bob", "cy", "dee", "eli", "fay", "gus", "hal")
# Everyone may answer most of them, and no two people may answer the same ones.
# Besides them, Ivy may see only the few oldest, and Aud is an auditor.
OWNERS, FEW = (*PEOPLE, "ivy"), 5
CONFIG = json.dumps(
    {
        "roles": {"finance": PEOPLE} | {f"desk-{name}": [name] for name in OWNERS},
        "auditors": ["aud"],
        "policies": {
            "refunds": {"approval": {"role": "finance", "timeout": "1d"}},
            "urgent": {"approval": {"role": "finance", "timeout": "1h"}},
            **{name: {"approval": {"role": f"desk-{name}", "timeout": "1d"}} for name in OWNERS},
        },
    }
)


def _submit(stack: Stack, policy: str, number: int) -> Decision:
    """Half of them fold into groups, and the others are each for a customer of their own."""
    action = {"name": "refund", "arguments": {"amount": 5 + number % 500, "order": f"A-{number}"}}
    behalf = {"on_behalf_of": f"customer-{number}@example.com"} if number % 2 else {}
    return stack.client.submit(job.request(policy, number) | {"action": action} | behalf)


def run(folder: Path) -> None:
    with Stack(folder, CONFIG, slack=False) as stack, ExitStack() as logins:
        stack.worker()
        for number in range(WAITING):
            policy = "refunds" if number % 11 else PEOPLE[number % len(PEOPLE)]
            _submit(stack, "ivy" if number < FEW else policy, number)
        until(lambda: stack.redis.zcard("signoff:status:waiting") == WAITING, timeout=600)
        server = stack.server()
        users = [logins.enter_context(WebUser(stack, name)) for name in PEOPLE]
        ivy, auditor = (logins.enter_context(WebUser(stack, name)) for name in ("ivy", "aud"))
        server.kill()  # Signing in has warmed it.
        server = stack.server()
        _cold(users[0])
        _warm(stack, users[0], stack.waiting(_submit(stack, "refunds", WAITING)))
        _reading_many(users[0], ivy, auditor)
        asyncio.run(_live(stack, users))
        print(f"  the server's peak memory: {megabytes(server, 'VmHWM'):.0f} MB")


def _page(user: WebUser, path: str, expected: str) -> float:
    started = time.perf_counter()
    reply = user.get(path)
    taken = time.perf_counter() - started
    assert reply.status_code == 200, reply.text
    assert expected in reply.text, reply.text
    return 1000 * taken


def _cold(user: WebUser) -> None:
    started, times = time.perf_counter(), []
    first = _page(user, "/inbox", "/inbox/decisions/")
    while "more are being read" in user.get("/inbox").text:
        times += [_page(user, path, "Waiting") for path in ("/inbox?q=A-7", "/inbox?page=9999")]
        time.sleep(0.5)
    whole = time.perf_counter() - started
    print(f"  after a restart: the first page {first:,.0f} ms; all are listed after {whole:.1f} s")
    if times:
        print(f"    filtered and last pages meanwhile: {spread(times, ' ms', 0)}")


def _warm(stack: Stack, user: WebUser, decision: Decision) -> None:
    pages = {
        "Waiting": ("/inbox", "Page 1 of"),
        "Waiting, filtered": ("/inbox?q=A-7&policy=refunds", "Clear the filters"),
        "Waiting, the last page": ("/inbox?page=9999", "Previous"),
        "a decision": (f"/inbox/decisions/{decision.id}", "Approve"),
        "History": ("/inbox/history", "History"),
    }
    print("  pages, each just after a change, so that no list is reused")
    for name, (path, expected) in pages.items():
        times = []
        for _ in range(ROUNDS):
            stack.client.cancel(stack.waiting(_submit(stack, "refunds", 0)).id)
            stack.waiting(_submit(stack, "refunds", 1))
            times.append(_page(user, path, expected))
        print(f"    {name}: {spread(times, ' ms', 0)}", flush=True)


def _reading_many(user: WebUser, ivy: WebUser, auditor: WebUser) -> None:
    pages = {
        f"History, for someone who sees the oldest {FEW}": (ivy, "/inbox/history", ">A-0<"),
        "History, a search that finds nothing": (user, "/inbox/history?q=zebra", "Nothing matches"),
        "the report, for an auditor": (auditor, "/inbox/report", "refunds"),
        "the report, for someone who sees most": (user, "/inbox/report", "refunds"),
        f"the report, for someone who sees {FEW}": (ivy, "/inbox/report", f"{FEW} decisions"),
    }
    print("  pages that go through many decisions")
    for name, page in pages.items():
        print(f"    {name}: {spread([_page(*page) for _ in range(ROUNDS)], ' ms', 0)}", flush=True)


class _OpenPage:
    """Listens as waiting.js does, up to having the new HTML."""

    def __init__(self) -> None:
        self.html, self.at = "", 0.0

    async def listen(self, client: httpx2.AsyncClient, user: WebUser) -> None:
        cookie = "; ".join(f"{name}={value}" for name, value in user.cookies.items())
        async with client.stream("GET", "/inbox/live", headers={"cookie": cookie}) as reply:
            unread = b""
            async for chunk in reply.aiter_bytes():
                *events, unread = (unread + chunk).split(b"\n\n")
                for event in events:
                    if event.startswith(b"event: list"):
                        self.html = json.loads(event.split(b"\n")[1].removeprefix(b"data: "))
                        self.at = time.perf_counter()


async def _live(stack: Stack, users: list[WebUser]) -> None:
    pages = [_OpenPage() for _ in range(OPEN_PAGES)]

    async def all_show(wanted: Callable[[str], bool], since: float) -> float:
        async with asyncio.timeout(60):
            for page in pages:
                while not wanted(page.html):
                    await asyncio.sleep(0.02)
        return 1000 * (max(page.at for page in pages) - since)

    unlimited = httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(base_url=stack.http, limits=unlimited, timeout=None) as client:
        tasks = [
            asyncio.create_task(page.listen(client, users[number % len(users)]))
            for number, page in enumerate(pages)
        ]
        await all_show(bool, 0)
        arrivals, answers = [], []
        for number in range(ROUNDS):
            await asyncio.sleep(0.5)
            started, name = time.perf_counter(), _submit(stack, "urgent", number).id
            arrivals.append(await all_show(lambda html, name=name: name in html, started))
            await asyncio.sleep(0.5)
            form = {"approve": "picked", "picked": f"{name}:1"}
            started = time.perf_counter()
            await asyncio.to_thread(users[0].submit, "/inbox/answers", **form)
            answers.append(await all_show(lambda html, name=name: name not in html, started))
            assert stack.client.get(name).approved
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    print(f"  until the last of {OPEN_PAGES} open pages of {len(users)} people has it")
    print(f"    a new request, from its submission: {spread(arrivals, ' ms', 0)}")
    print(f"    an answer, from its click: {spread(answers, ' ms', 0)}")
