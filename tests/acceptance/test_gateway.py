"""`signoff mcp`, between real clients, real and scripted servers, and real workers."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import claude_agent_sdk
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from typer.testing import CliRunner

from signoff import Action, ConfigError
from signoff.channels.desk import Desk
from signoff.cli import app
from signoff.machine import answers
from signoff.schemas.values import decode, dumps
from signoff.store.decisions import Store
from tests.frameworks import messages_api
from tests.support.loopback import LoopbackServer, Response
from tests.support.mcp_scripted import SCHEMA
from tests.support.mcp_wire import NEW_ERA, Wire
from tests.support.stack import ROOT, SIGNOFF, Process, Stack, clean_environment
from tests.support.waiting import free_port, until

CONFIG = """
roles:
  owners: [ann, bob]
policies:
  tools:
    default_tier: 3
    approval: {role: owners}
    rules:
      - {name: reads, when: 'action.name in ["look", "unlisted", "git_status"]', tier: 1}
      - {name: no-reset, when: 'action.name == "git_reset"', deny: Nothing is unstaged here.}
  hasty:
    default_tier: 3
    approval: {role: owners}
    claim_within: 0.2s
"""
GATEWAY = [*SIGNOFF, "mcp", "--policy", "tools"]
CLAUDE = Path(claude_agent_sdk.__file__).parent / "_bundled/claude"
ERAS = {"legacy": "2025-11-25", "auto": "2026-07-28"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        yield stack.start()


class Scripted(Wire):
    def __init__(self, stack, name, *flags, **environment):
        self.file = stack.folder / f"{name}.heard"
        server = [sys.executable, ROOT / "tests/support/mcp_scripted.py", self.file]
        env = clean_environment(**stack.env | environment)
        super().__init__(
            [*GATEWAY, "--agent", name, *flags, "--", *server], stack.folder, name, env
        )

    def heard(self, text=""):
        """The lines with that text, of all that the server was sent up to now."""
        self.ask("ping")
        return [line for line in self.file.read_text().splitlines() if text in line]

    def ran(self, memo):
        return [decode(line)["params"] for line in self.heard(f'"{memo}"') if "tools/call" in line]


@pytest.fixture(scope="module")
def gateway(stack):
    with Scripted(stack, "patient", "--on-behalf-of", "bob") as gateway:
        yield gateway


@pytest.fixture(scope="module")
def brief(stack):
    """Over HTTP, and with a short hold."""
    token = stack.token("brief", "tools")
    access = {"SIGNOFF_URL": stack.http, "SIGNOFF_TOKEN": token, "SERVERS_OWN": "kept"}
    with Scripted(stack, "brief", "--hold", "1s", SIGNOFF_LOG_LEVEL="debug", **access) as gateway:
        yield gateway
    assert token not in gateway.log_file.read_text()
    assert "memo-" not in gateway.log_file.read_text()


@pytest.fixture
def memo(request):
    """Text for a call's arguments that tells this test's decisions from the others'."""
    return f"memo-{abs(hash(request.node.name))}"


def decisions(stack, memo):
    return [d for d in stack.decisions() if memo in dumps(d.request.action.arguments)]


def waiting(stack, memo):
    return until(lambda: [d for d in decisions(stack, memo) if d.status == "waiting"])[0]


def answer(stack, decision, act=answers.approve, name="ann", **details):
    with closing(Store(stack.url)) as store:
        return Desk(store, None).answer(decision.id, partial(act, **details), name=name, via="cli")


def approve_edited(stack, decision, **changes):
    edited = Action(name=decision.action.name, arguments=decision.action.arguments | changes)
    assert not answer(stack, decision, answers.modify, action=edited).refusal
    assert not answer(stack, stack.waiting(decision, round=2)).refusal


def outcome(stack, decision):
    return stack.until(decision, lambda latest: latest.outcome).execution


def text(result):
    plain = result if isinstance(result, dict) else result.model_dump()
    return "\n".join(part["text"] for part in plain["content"])


def real_client(stack, mode, *arguments, **environment):
    command, *flags = map(str, [*GATEWAY, *arguments])
    env = stack.env | environment
    return Client(StdioServerParameters(command=command, args=flags, env=env), mode=mode)


def repository(folder):
    """The command for git in a new repository, and the command for its server."""
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "First", "--allow-empty"], check=True)
    return git, [sys.executable, "-m", "mcp_server_git", "--repository", str(folder)]


@pytest.mark.parametrize("mode", ERAS)
def test_the_git_server_runs_what_is_allowed_and_the_edit_that_is_approved(
    stack, tmp_path, mode, memo
):
    git, server = repository(tmp_path)
    repo = {"repo_path": str(tmp_path)}

    async def use():
        async with real_client(stack, mode, "--", *server) as client:
            assert client.protocol_version == ERAS[mode]
            listed = {tool.name: tool for tool in (await client.list_tools()).tools}
            status = await client.call_tool("git_status", repo)
            reset = await client.call_tool("git_reset", repo)
            edit = asyncio.to_thread(
                lambda: approve_edited(stack, waiting(stack, memo), branch_name="edited")
            )
            call = client.call_tool("git_create_branch", {**repo, "branch_name": memo})
            return listed, status, reset, (await asyncio.gather(call, edit))[0]

    listed, status, reset, branch = asyncio.run(use())

    assert "nothing to commit" in text(status)
    assert reset.is_error
    assert "Nothing is unstaged here." in text(reset)
    assert "An approver edited this call" in text(branch)
    branches = subprocess.run([*git, "branch"], capture_output=True, text=True).stdout
    assert "edited" in branches
    assert memo not in branches
    made = decisions(stack, str(tmp_path))
    assert [one.execution for one in made] == ["succeeded", None, "succeeded"]
    assert len({one.request.run for one in made} - {None}) == 1
    [option], tool = made[0].request.options, listed["git_create_branch"]
    assert (option.description, option.parameters) == (tool.description, tool.input_schema)


class Model:
    """Makes these calls in turn, and repeats one when it is told that nothing ran."""

    def __init__(self, *calls):
        self.calls, self.heard = calls, []

    def respond(self, verb, path, headers, raw):
        body = json.loads(raw or "{}")
        turns = [one["content"] for one in body.get("messages", ())]
        blocks = [block for turn in turns if isinstance(turn, list) for block in turn]
        heard = [json.dumps(one["content"]) for one in blocks if one["type"] == "tool_result"]
        self.heard = heard or self.heard
        left = self.calls[sum("Nothing ran" not in one for one in heard) :]
        body["messages"] = [{"role": "user", "content": left and messages_api.prompt(*left[0])}]
        reply = messages_api.respond(verb, path, headers, json.dumps(body))
        return replace(reply, body=re.sub(r"(toolu|msg)_\d", rf"\1_{len(heard)}", str(reply.body)))


def test_the_real_claude_code_is_allowed_denied_and_made_to_repeat(stack, tmp_path, memo):
    (work := tmp_path / "work").mkdir()
    (git, server), repo = repository(work), {"repo_path": str(work)}
    (work / "a").write_text("New.")
    subprocess.run([*git, "add", "a"], check=True)
    command, *flags = [*GATEWAY, "--hold", "1s", "--", *server]
    entry = {"command": command, "args": flags, "env": {"SIGNOFF_REDIS_URL": stack.url}}
    model = Model(
        ("mcp__git__git_status", repo),
        ("mcp__git__git_reset", repo),
        ("mcp__git__git_commit", {**repo, "message": memo}),
    )
    log = partial(subprocess.check_output, [*git, "log", "--format=%s", "--name-only"], text=True)

    with ExitStack() as running:
        running.callback((api := LoopbackServer(model.respond)).stop)
        env = clean_environment(
            HOME=tmp_path,
            XDG_CONFIG_HOME=None,
            XDG_STATE_HOME=None,
            ANTHROPIC_BASE_URL=api.url,
            ANTHROPIC_API_KEY="sk-ant-dummy",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
            DISABLE_TELEMETRY=1,
            DISABLE_AUTOUPDATER=1,
        )
        settings = ["--mcp-config", json.dumps({"mcpServers": {"git": entry}})]
        asking = [CLAUDE, "-p", "Commit.", *settings, "--allowedTools", "mcp__git"]
        running.callback((claude := Process(asking, work, "../claude", env).start()).kill)
        until(lambda: "Nothing ran" in "".join(model.heard[2:]), 60, what=lambda: model.heard)
        assert log() == "First\n"
        answer(stack, waiting(stack, memo))
        assert claude.popen.wait(60) == 0

    status, reset, commit = (one for one in model.heard if "Nothing ran" not in one)
    assert "new file:" in status
    assert "Nothing is unstaged here." in reset
    assert "committed successfully" in commit
    assert log().split() == [memo, "a", "First"]
    made = decisions(stack, str(work))
    assert [one.execution or one.status for one in made] == ["succeeded", "denied", "succeeded"]


@contextmanager
def shop(folder):
    port = str(free_port())
    command = [sys.executable, ROOT / "tests/support/mcp_shop.py", port, "s3cret"]
    server = Process(command, folder, f"shop-{port}", clean_environment()).start()
    try:
        server.logged("Uvicorn running")
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.kill()


@pytest.fixture(scope="module")
def url(stack):
    with shop(stack.folder) as url:
        yield url


@pytest.mark.parametrize("mode", ERAS)
def test_an_http_server_gets_its_token_and_the_headers_of_the_edited_call(stack, url, mode, memo):
    flags, progress = ["--upstream", url, "--header-env", "Authorization=SHOP"], []

    async def heard(done, total, message):
        progress.append(done)

    async def use():
        async with real_client(stack, mode, *flags, SHOP="Bearer s3cret") as client:
            assert client.protocol_version == ERAS[mode]
            # It has an output schema, so the client would raise at a refusal with no `isError`.
            invalid = await client.call_tool("pay", {"amount": "much", "region": "eu"})
            edit = asyncio.to_thread(
                lambda: approve_edited(stack, waiting(stack, memo), region="Malmö")
            )
            call = client.call_tool(
                "pay", {"amount": 19.9, "region": memo}, progress_callback=heard
            )
            return invalid, (await asyncio.gather(call, edit))[0]

    invalid, paid = asyncio.run(use())

    assert invalid.is_error
    assert "amount" in text(invalid)
    assert paid.structured_content == {"result": "paid 19.9 in Malmö"}
    assert progress == [1]
    assert decisions(stack, memo)[0].execution == "succeeded"


def test_an_http_server_that_dies_in_a_call_leaves_its_outcome_unknown(stack, memo):
    env = stack.env | {"SHOP": "Bearer s3cret"}
    with shop(stack.folder) as url:
        command = [*GATEWAY, "--upstream", url, "--header-env", "Authorization=SHOP"]
        with Wire(command, stack.folder, "http", env) as wire:
            lost = wire.reply(wire.call("look", {"item": memo, "die": True}, _meta=NEW_ERA))
            later = wire.result(wire.call("unlisted", {"item": memo}, _meta=NEW_ERA))

    assert "may or may not have run" in lost["error"]["message"]
    assert later["isError"]
    assert "did not run" in text(later)
    assert [one.execution for one in decisions(stack, memo)] == ["unknown"]
    assert "s3cret" not in wire.log_file.read_text()


def test_an_http_server_that_forgets_its_session_ends_the_gateway(stack, memo):
    def respond(verb, path, headers, body):
        if headers["Mcp-Session-Id"]:
            return Response(404, "")
        result = {"protocolVersion": ERAS["legacy"]}
        reply = {"jsonrpc": "2.0", "id": json.loads(body)["id"], "result": result}
        return Response(200, reply, {"Mcp-Session-Id": "forgotten"})

    with ExitStack() as running:
        running.callback((server := LoopbackServer(respond)).stop)
        command = [*GATEWAY, "--upstream", server.url]
        wire = running.enter_context(Wire(command, stack.folder, "forgetful", stack.env))
        wire.ask("initialize")

        assert "did not run" in json.dumps(wire.reply(wire.call("look", {"memo": memo})))
        assert wire.popen.wait(30) == 1

    assert decisions(stack, memo) == []


def test_over_http_numbers_are_exact_failures_are_named_and_a_signal_withdraws(stack, memo):
    bodies, exact = [], "0.12345678901234567890123"

    def respond(verb, path, headers, body):
        bodies.append(body.decode())
        asked = json.loads(body)
        if asked["method"] == "tools/call":
            arguments = asked["params"]["arguments"]
            return Response(arguments["status"], arguments.get("body", ""))
        refusal = {"code": -32022 if asked["method"] == "initialize" else -32601, "message": "No."}
        return Response(400, {"jsonrpc": "2.0", "id": asked["id"], "error": refusal})

    server = LoopbackServer(respond)
    with ExitStack() as running:
        running.callback(server.stop)
        command = [*GATEWAY, "--upstream", server.url]
        wire = running.enter_context(Wire(command, stack.folder, "bare", stack.env))
        assert wire.reply(wire.begin("initialize"))["error"]["code"] == -32022
        wire.write(a_call(f'{{"memo":"{memo}","status":401,"n":{exact}}}'))
        assert "refused access (HTTP 401)" in wire.reply("x")["error"]["message"]
        anothers = {"jsonrpc": "2.0", "id": "another", "result": {}}
        for status, body in [(504, ""), (202, ""), (200, "Sign in."), (200, anothers)]:
            call = wire.call("look", {"memo": memo, "status": status, "body": body}, _meta=NEW_ERA)
            said = wire.reply(call)["error"]["message"]
            assert f"HTTP {status}. The call may or may not have run." in said
        wire.call("pay", {"memo": memo})
        waiting(stack, memo)
        wire.popen.terminate()
        assert wire.popen.wait(30) == 0

    assert len([body for body in bodies if f'"n":{exact}}}' in body]) == 1
    found = [one.execution or one.status for one in decisions(stack, memo)]
    assert found == ["cancelled", *["unknown"] * 4, "failed"]


def test_other_messages_pass_unchanged_and_each_direction_has_its_own_ids(gateway, memo):
    sent = (
        f'{{"jsonrpc":"2.0","id":"{memo}","method":"ask/back","params":{{"id":"{memo}","n":1.10}}}}'
    )
    back = f'{{"jsonrpc":"2.0","id":"{memo}","result":{{"roots":[]}}}}'

    gateway.write(f"\N{BYTE ORDER MARK}{sent}\r\n")
    reply = gateway.reply(memo)
    gateway.write(back)

    assert reply["result"] == {"echo": {"id": memo, "n": 1.1}}
    assert {"jsonrpc": "2.0", "id": memo, "method": "roots/list"} in gateway.received
    assert gateway.heard(memo) == [sent, back]


def test_the_server_gets_exactly_what_was_approved(stack, gateway, memo):
    numbers = (
        '"amount":0.12345678901234567890123,"big":123456789012345678901234567890,"price":19.90'
    )
    arguments = f'{{{numbers},"memo":"{memo}","do":null}}'
    params = f'{{"name":"pay","arguments":{arguments},"Arguments":{{}},"requestState":"made up"}}'

    gateway.write(f'{{"jsonrpc":"2.0","id":"{memo}","method":"tools/call","params":{params}}}')
    decision = waiting(stack, memo)
    assert gateway.ran(memo) == []
    assert answer(stack, decision, name="bob").refusal
    answer(stack, decision)

    assert text(gateway.result(memo)) == "done"
    filled = f'{{{numbers},"memo":"{memo}","currency":"EUR"}}'
    assert [dumps(one) for one in gateway.ran(memo)] == [f'{{"name":"pay","arguments":{filled}}}']
    assert (decision.agent, decision.request.options[0].parameters) == ("patient", SCHEMA)


@pytest.mark.parametrize("meta", [{}, NEW_ERA], ids=["old", "new"])
def test_a_denial_is_an_error_for_the_model_in_the_era_of_its_request(stack, gateway, memo, meta):
    call = gateway.call("pay", {"memo": memo}, _meta=meta)
    answer(stack, waiting(stack, memo), answers.deny, reason="Paid already.", instead="File it.")

    result = gateway.result(call)

    assert (result["isError"], result.get("resultType")) == (True, "complete" if meta else None)
    assert "Paid already." in text(result)
    assert "Do this instead: File it." in text(result)
    assert gateway.ran(memo) == []


def test_a_repeat_after_the_hold_joins_the_decision_which_never_runs_by_itself(stack, brief, memo):
    first = brief.result(brief.call("pay", {"memo": memo, "amount": 5}, _meta=NEW_ERA))
    decision = waiting(stack, memo)
    answer(stack, decision)
    until(lambda: not brief.result(brief.call("look", {}))["isError"])
    assert (brief.ran(memo), stack.client.get(decision.id).claim) == ([], None)

    repeat = brief.call("pay", {"amount": 5.0, "memo": memo}, _meta={"progressToken": 9})
    assert text(brief.result(repeat)) == "done"
    third = brief.result(brief.call("pay", {"memo": memo, "amount": 5}))

    assert (first["isError"], first["resultType"]) == (True, "complete")
    assert text(first).startswith("Nothing ran")
    assert decision.id in text(first)
    assert text(third).startswith("Nothing ran")
    assert [one["_meta"] for one in brief.ran(memo)] == [{"progressToken": 9}]
    assert [one.execution for one in decisions(stack, memo)] == [None, "succeeded"]


def test_a_denial_between_repeats_is_heard_and_a_late_repeat_must_ask_again(stack, memo):
    with Scripted(stack, "late", "--hold", "0.1s", "--policy", "hasty") as gateway:
        for act, why in (answers.deny, "denied by ann"), (answers.approve, "too old"):
            arguments = {"memo": f"{memo} {why}"}
            gateway.result(gateway.call("pay", arguments))
            answer(stack, decision := waiting(stack, memo), act)
            lapses = stack.ended(decision).ended_at + decision.terms.claim_within
            until(lambda lapses=lapses: datetime.now(UTC) > lapses)
            assert why in text(gateway.result(gateway.call("pay", arguments)))

        assert text(gateway.result(gateway.call("pay", arguments))).startswith("Nothing ran")
        assert waiting(stack, memo).id != decision.id
        assert gateway.heard("tools/call") == []


def test_an_outage_loses_neither_a_waiting_decision_nor_a_cancel(stack, memo):
    hanging, failing, released = threading.Event(), threading.Event(), threading.Event()

    def forward(verb, path, headers, body):
        if hanging.is_set():
            released.wait(60)
        elif not failing.is_set():
            sent = {name: headers[name] for name in ("authorization", "content-type")}
            reply = httpx2.request(verb, stack.http + path, headers=sent, content=body)
            return Response(reply.status_code, reply.json())
        return None

    def failures():
        return gateway.log_file.read_text().count("tool call not run")

    with ExitStack() as running:
        running.callback((proxy := LoopbackServer(forward)).stop)
        access = {"SIGNOFF_URL": proxy.url, "SIGNOFF_TOKEN": stack.token("outage", "tools")}
        gateway = running.enter_context(Scripted(stack, "outage", "--hold", "0.1s", **access))
        pay = partial(gateway.call, "pay")
        gateway.result(pay({"memo": f"{memo} kept"}))
        gateway.result(pay({"memo": f"{memo} cancelled"}))

        hanging.set()
        assert "did not answer in time" in text(gateway.result(pay({"memo": f"{memo} new"})))
        cancelled = pay({"memo": f"{memo} cancelled"})
        gateway.ask("ping")
        gateway.send(method="notifications/cancelled", params={"requestId": cancelled})
        failing.set()
        hanging.clear()
        released.set()
        until(lambda: failures() >= 2)
        assert gateway.result(pay({"memo": f"{memo} kept"}))["isError"]
        failing.clear()

        assert text(gateway.result(pay({"memo": f"{memo} new"}))).startswith("Nothing ran")
        assert stack.ended(decisions(stack, f"{memo} cancelled")[0]).status == "cancelled"
        answer(stack, waiting(stack, f"{memo} kept"))
        assert text(gateway.result(pay({"memo": f"{memo} kept"}))) == "done"
        assert len(gateway.heard("tools/call")) == 1


def test_equal_calls_in_flight_share_one_approval_which_runs_once(stack, gateway, memo):
    cancelled, *calls = (gateway.call("pay", {"memo": memo}) for _ in range(3))
    decision = waiting(stack, memo)
    gateway.send(method="notifications/cancelled", params={"requestId": cancelled})
    gateway.ask("ping")
    answer(stack, decision)

    refused, ran = sorted(text(gateway.result(call)) for call in calls)

    assert ran == "done"
    assert "an identical call has just used its approval" in refused
    assert len(gateway.ran(memo)) == len(decisions(stack, memo)) == 1


def test_equal_calls_that_rules_allow_each_get_a_decision(stack, gateway, memo):
    calls = [gateway.call("look", {"memo": memo}) for _ in range(3)]

    assert [text(gateway.result(call)) for call in calls] == ["done"] * 3
    assert [outcome(stack, one) for one in decisions(stack, memo)] == ["succeeded"] * 3


def test_a_cancelled_call_is_withdrawn_and_gets_no_reply(stack, gateway, memo):
    call = gateway.call("pay", {"memo": memo})
    decision = waiting(stack, memo)
    gateway.send(id=call, method="ping")
    assert "id is in use" in gateway.reply(call)["error"]["message"]

    gateway.send(method="notifications/cancelled", params={"requestId": call})

    assert stack.ended(decision).status == "cancelled"
    assert gateway.ran(memo) == []
    assert len([one for one in gateway.received if one.get("id") == call]) == 1


def test_the_cancel_of_a_running_call_reaches_the_server(stack, gateway, memo):
    call = gateway.call("look", {"memo": memo, "do": "hang"})
    until(lambda: gateway.ran(memo))

    gateway.send(method="notifications/cancelled", params={"requestId": call, "reason": memo})

    assert "notifications/cancelled" in gateway.heard(memo)[-1]
    assert decisions(stack, memo)[0].execution == "unknown"


def test_the_rounds_that_a_server_asks_for_are_one_execution(stack, gateway, memo):
    arguments = {"memo": memo, "do": "ask", "amount": 500}
    again = partial(gateway.call, "pay", inputResponses={"sure": True}, _meta=NEW_ERA)
    call = gateway.call("pay", arguments, _meta=NEW_ERA)
    approve_edited(stack, decision := waiting(stack, memo), amount=5)
    assert gateway.result(call) == {"resultType": "input_required", "requestState": "first"}

    other = again(arguments | {"amount": 900}, requestState="first")
    answer(stack, waiting(stack, memo), answers.deny)
    assert gateway.result(other)["isError"]
    assert gateway.result(again(arguments, requestState="first"))["requestState"] == "second"
    assert stack.client.get(decision.id).execution == "unknown"
    assert "An approver edited" in text(gateway.result(again(arguments, requestState="second")))
    replayed = again(arguments, requestState="second")
    answer(stack, waiting(stack, memo), answers.deny)

    assert gateway.result(replayed)["isError"]
    assert [one["arguments"]["amount"] for one in gateway.ran(memo)] == [5, 5, 5]
    assert gateway.ran(memo)[-1]["inputResponses"] == {"sure": True}
    assert outcome(stack, decision) == "succeeded"


@pytest.mark.parametrize("era", [{"task": {}}, {"_meta": NEW_ERA}], ids=["old", "new"])
@pytest.mark.parametrize("ending", ["succeeded", "failed"])
def test_a_task_has_its_outcome_when_it_ends(stack, gateway, memo, era, ending):
    task = f"task-{ending}-{memo}"
    gateway.result(gateway.call("look", {"do": task}, **era))
    [decision] = decisions(stack, memo)
    assert decision.execution == "unknown"

    assert gateway.ask("tasks/get", taskId=task, **era)["status"] == "completed"

    assert outcome(stack, decision) == ending


@pytest.mark.parametrize(("do", "key"), [("fail", "result"), ("error", "error")])
def test_an_unknown_tool_is_governed_and_either_error_is_a_failure(stack, gateway, memo, do, key):
    assert key in gateway.reply(gateway.call("unlisted", {"memo": memo, "do": do}))
    assert outcome(stack, decisions(stack, memo)[0]) == "failed"


def test_an_approval_is_not_used_on_a_tool_that_has_changed(stack, gateway, memo):
    call = gateway.call("pay", {"memo": memo})
    decision = waiting(stack, memo)
    gateway.result(gateway.call("look", {"do": "change", "memo": "Now public."}))
    answer(stack, decision)
    assert "the server changed this tool" in text(gateway.result(call))

    call = gateway.call("pay", {"memo": memo})
    decision = waiting(stack, memo)
    answer(stack, decision, answers.deny)

    assert "Now public." in dumps(decision.request.options[0].parameters)
    assert gateway.result(call)["isError"]
    assert gateway.ran(memo) == []


def a_call(arguments='{"memo":"memo-bad"}', start='"id":"x",', end="", method="tools/call"):
    params = f'{{"name":"look","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0",{start}"method":"{method}","params":{params}{end}}}'


HUGE = f'{{"memo":"memo-bad{"x" * 4_000_000}"}}'
MALFORMED = {
    "not JSON": ("memo-bad", None, "malformed JSON"),
    "cut short": (a_call()[:-1], "x", "malformed JSON"),
    "a batch": (f"[{a_call()}]", None, "no batch"),
    "a fraction for an id": (a_call(start='"id":1.5,'), None, "id: must be"),
    "a null id": (a_call(start='"id":null,'), None, "id: "),
    "NaN": (a_call('{"memo-bad":NaN}'), "x", "NaN"),
    "1e999": (a_call('{"memo-bad":1e999}'), "x", "out of range"),
    "an argument twice": (a_call('{"a":"memo-bad","a":2}'), "x", "appears twice"),
    "a method twice": (a_call(end=',"method":"ping"'), "x", "appears twice"),
    "another letter case": (a_call(method="Tools/Call"), "x", "spelt tools/call"),
    "arguments as text": (a_call('"memo-bad"'), "x", "as an object"),
    "half a character": (a_call('{"memo-bad":"\\ud800"}'), "x", "surrogate"),
    "not UTF-8": (a_call('{"memo-bad":"é"}').encode("latin-1"), "x", "UTF-8"),
    "too deep": (a_call(f'{{"memo-bad":{"[" * 5000}{"]" * 5000}}}'), "x", "nested"),
    "too large": (a_call(HUGE), "x", "4,000,000 bytes"),
    "too large, id last": (a_call(HUGE, start="", end=',"id":"x"'), "x", "4,000,000 bytes"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_message_is_refused_and_the_gateway_goes_on(brief, case):
    line, id, why = MALFORMED[case]

    brief.write(line)

    assert why in brief.reply(id)["error"]["message"]
    assert brief.heard("memo-bad") == []


def test_a_call_without_an_id_or_too_large_to_decide_never_reaches_the_server(brief):
    brief.write(a_call(start=""))
    large = brief.result(brief.call("look", {"memo-bad": "x" * 1_000_000}))

    assert "the limit is 1,000,000 bytes" in text(large)
    assert brief.heard("memo-bad") == []


def test_the_server_is_told_when_the_answer_that_it_awaits_is_malformed(brief):
    brief.write('{"jsonrpc":"2.0","id":"theirs","result":{"n":NaN}}')

    [line] = brief.heard("theirs")

    assert "NaN" in json.loads(line)["error"]["message"]


@pytest.mark.parametrize("garbled", [{"result": None}, {"jsonrpc": "1.0", "error": {}}])
def test_a_request_whose_answer_cannot_be_read_gets_an_error(brief, garbled):
    assert "cannot be read" in brief.reply(brief.begin("garble", **garbled))["error"]["message"]


def test_the_server_gets_the_environment_without_signoffs_part(brief):
    names = brief.ask("environment")["names"]

    assert "SERVERS_OWN" in names
    assert [name for name in names if name.startswith("SIGNOFF_")] == []


def test_when_the_server_dies_every_call_is_answered_and_the_gateway_exits(stack, memo):
    with Scripted(stack, "dying") as gateway:
        held = gateway.call("pay", {"memo": memo})
        waiting(stack, memo)
        fatal = gateway.call("look", {"memo": memo, "do": "die"})

        assert "may or may not have run" in gateway.reply(fatal)["error"]["message"]
        assert "did not run" in gateway.reply(held)["error"]["message"]
        assert gateway.popen.wait(30) == 1

    found = [(one.status, one.execution) for one in decisions(stack, memo)]
    assert found == [("approved", "unknown"), ("cancelled", None)]


def test_calls_are_refused_while_signoff_is_down_and_withdrawn_when_the_client_goes(
    stack, tmp_path, memo
):
    local = {"SIGNOFF_REDIS_URL": None, "SIGNOFF_DATA_DIR": tmp_path}
    with Scripted(stack, "early", "--hold", "1s", **local) as gateway:
        never_up = gateway.result(gateway.call("look", {"memo": memo}))
        (tmp_path / "redis.url").write_text(f"unix://{tmp_path}/gone.sock")
        down = gateway.result(gateway.call("look", {"memo": memo}))
        assert gateway.ran(memo) == []
        (tmp_path / "redis.url").write_text(stack.url)
        until(lambda: not gateway.result(gateway.call("look", {}))["isError"])

        gateway.result(gateway.call("pay", {"memo": memo, "amount": 1}))
        gateway.call("pay", {"memo": memo, "amount": 2})
        until(lambda: len(decisions(stack, memo)) == 2)

    assert [never_up["isError"], down["isError"]] == [True, True]
    assert "cannot reach Signoff" in text(never_up)
    assert "cannot reach" in text(down)
    assert [one.status for one in decisions(stack, memo)] == ["cancelled"] * 2
    assert gateway.popen.returncode == 0


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ([], "after --, or --upstream"),
        (["--upstream", "http://127.0.0.1:9", "--", "server"], "not both"),
        (["--upstream", "127.0.0.1:9"], "must look like"),
        (["--hold", "50", "--", "server"], "with its unit"),
        (["--on-behalf-of", "", "--", "server"], "1 to 200"),
        (["--upstream", "http://127.0.0.1:9", "--header-env", "A: s3cret"], "name of an env"),
        (["--upstream", "http://127.0.0.1:9", "--header-env", "A=s3cret"], "is not set"),
    ],
)
def test_a_mistake_in_the_flags_is_named(flags, why):
    error = CliRunner().invoke(app, ["mcp", "--policy", "tools", *flags]).exception

    assert isinstance(error, ConfigError)
    assert why in str(error)
    assert "s3cret" not in str(error)
