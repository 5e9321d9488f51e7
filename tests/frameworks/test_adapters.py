"""Each adapter, in its real framework, against real workers.

It is one file so that a parallel run starts one stack and imports each framework once.
"""

import asyncio
import inspect
import json
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from signoff import ConfigError
from tests.frameworks.caps import CAPS
from tests.support.stack import ROOT
from tests.support.waiting import until

DRIVERS = {
    "langchain": ("langchain", {}),
    "langchain-async": ("langchain", {"sync": False}),
    "langgraph": ("langchain", {"graph": True}),
    "langgraph-async": ("langchain", {"graph": True, "sync": False}),
    "openai": ("openai_agents", {}),
    "pydantic": ("pydantic_ai", {}),
    "claude": ("claude_agent_sdk", {}),
}
EXAMPLES = ["langchain", "langgraph", "openai", "pydantic", "claude"]
# The Claude SDK starts a program for each run, and leaves arguments to the tool.
IN_PROCESS = ["langchain", "openai", "pydantic"]


def framework(name):
    return import_module(f"tests.frameworks.with_{DRIVERS[name][0]}")


@pytest.fixture(params=DRIVERS)
def driver(request, shop):
    """Makes an agent whose model calls `refund`, always with the same call id. Its `run` returns
    what the model was told, and its `pause` a function that resumes from just before the call."""
    return partial(framework(request.param).Driver, shop, **DRIVERS[request.param][1])


def test_an_approved_call_runs_once_and_its_outcome_is_recorded(shop, driver):
    with shop.approves():
        told = driver(shop.guard).run(order="A-1", amount=500)

    assert shop.ran == [("A-1", 500, "card")]
    assert "Refunded 500." in told
    assert "edited" not in told
    [decision] = shop.decisions
    assert decision.execution == "succeeded"
    [option] = decision.request.options
    assert option.description == "Refund an order."
    assert option.parameters["properties"]["amount"]["type"] == "number"
    assert option.parameters["properties"].keys() == decision.action.arguments.keys()
    assert decision.action.arguments.keys() <= {"order", "amount", "method"}


def test_a_denied_call_does_not_run_and_the_model_is_told_why(shop, driver):
    with shop.denies("It was delivered.", "Offer a voucher."):
        told = driver(shop.guard).run(order="A-1", amount=500)

    assert shop.ran == []
    assert "It was delivered." in told
    assert "Do this instead: Offer a voucher." in told


def test_an_edited_call_runs_as_edited_and_the_model_is_told_so(shop, driver):
    with shop.edits(amount="120.5"):
        told = driver(shop.guard).run(order="A-1", amount=500)

    assert shop.ran == [("A-1", 120.5, "card")]
    assert re.search(r"An approver edited this call\. It ran with .*amount\W+120\.5", told)
    assert "Refunded 120.5." in told
    assert [decision.execution for decision in shop.decisions] == ["succeeded"]


def test_a_call_that_is_resumed_again_or_twice_at_once_runs_once(shop, driver):
    resume = driver(shop.guard).pause(order="A-1", amount=500)

    with shop.approves(), ThreadPoolExecutor(2) as pool:
        told = list(pool.map(lambda _: resume(), range(2)))

    assert sorted("Do not repeat it." in text for text in told) == [False, True]
    assert "already started this call (outcome: succeeded)" in resume()
    assert shop.ran == [("A-1", 500, "card")]
    [decision] = shop.decisions
    assert decision.request.run


def test_a_new_run_with_a_recycled_call_id_is_a_new_call(shop, driver, request):
    agent = driver(shop.guard)

    for _ in range(2):
        assert "Refunded 20." in agent.run(order="A-1", amount=20)

    assert len(shop.ran) == len(shop.decisions) == 2
    runs = {decision.request.run for decision in shop.decisions}
    # Some drivers name their conversation, and the others leave it to the framework.
    named = request.node.callspec.params["driver"].startswith(("lang", "pydantic"))
    assert runs == {"ticket-881"} if named else len(runs - {None}) == 2


@pytest.mark.parametrize("name", IN_PROCESS)
def test_with_no_thread_or_session_each_run_of_an_agent_is_still_its_own(shop, name):
    def refund(amount: int) -> str:
        """Refund an order."""
        return shop.refund("A-1", amount)

    for _ in range(2):
        run_with(name, shop, refund, amount=5)
    assert len({decision.request.run for decision in shop.decisions} - {None}) == 2

    shop.guard = shop.client.guard("refunds", run=lambda: "mine", metadata={"ticket": 881})
    run_with(name, shop, refund, amount=5)
    request = shop.decisions[0].request
    assert (request.run, request.metadata) == ("mine", {"ticket": 881})


def test_long_thread_ids_that_begin_alike_are_different_runs(shop):
    driver = framework("langchain").Driver(shop, shop.guard)
    agent = driver._build({"order": "A-1", "amount": 20})

    for end in "aba":
        driver.invoke(
            agent, {"messages": ["Go."]}, {"configurable": {"thread_id": "t" * 300 + end}}
        )

    first, second, third = (decision.request.run for decision in shop.decisions)
    assert first == third != second


def test_a_langchain_run_with_no_thread_keeps_its_name_from_call_to_call(shop):
    module = framework("langchain")
    tools, middleware = module.Driver(shop, None).tools, [module.SignoffMiddleware(shop.guard)]
    model = module.model({"order": "A-1", "amount": 20})
    agent = module.create_agent(model, tools, middleware=middleware)

    agent.invoke({"messages": [*agent.invoke({"messages": ["Go."]})["messages"], "Again."]})

    first, second = shop.decisions
    assert first.request.run == second.request.run is not None


def test_an_openai_run_is_one_across_a_resume_and_its_agent_tools_or_is_its_group(shop):
    from agents import RunConfig
    from agents.testing import ScriptedModel, assistant_message, function_call

    class Job(BaseModel):
        amount: int

    module = framework("openai")
    driver, refund = module.Driver(shop, shop.guard), {"order": "A-1", "amount": 20}
    helper = driver.build(refund).as_tool("help", "Help.", parameters=Job, needs_approval=True)
    script = [
        [function_call("refund", refund, call_id="call_0")],
        [function_call("help", {"amount": 20}, call_id="call_2")],
        [assistant_message("Done.")],
    ]
    agent = driver.build(refund).clone(model=ScriptedModel(script))
    agent.tools = [*agent.tools, helper]

    saved = module.run(agent).to_state().to_string()
    state = asyncio.run(module.RunState.from_string(agent, saved))
    state.approve(*state.get_interruptions())
    module.run(agent, state)
    assert [decision.action.name for decision in shop.decisions] == ["refund", "help", "refund"]
    assert len({decision.request.run for decision in shop.decisions}) == 1

    grouped = RunConfig(group_id="ticket-881")
    asyncio.run(module.Runner.run(driver.build(refund), "Go.", run_config=grouped))
    assert shop.decisions[0].request.run == "ticket-881"


def test_with_signoff_down_nothing_runs(shop, driver, unreachable):
    told = driver(unreachable).run(order="A-1", amount=20)

    assert shop.ran == []
    assert "The call did not run: cannot reach Signoff" in told


def test_a_tool_that_raises_is_recorded_as_failed(shop, driver):
    with suppress(RuntimeError):  # Some frameworks raise it, and some tell the model.
        driver(shop.guard).run(order="broken", amount=20)

    assert len(shop.ran) == 1
    assert [decision.execution for decision in shop.decisions] == ["failed"]


@pytest.mark.parametrize("driver", IN_PROCESS, indirect=True)
def test_the_approver_sees_arguments_converted_and_with_their_defaults(shop, driver):
    driver(shop.guard).run(order="A-1", amount="20")

    assert shop.decisions[0].action.arguments == {"order": "A-1", "amount": 20, "method": "card"}
    assert shop.ran == [("A-1", 20, "card")]


@pytest.mark.parametrize("driver", IN_PROCESS, indirect=True)
def test_arguments_that_do_not_fit_go_back_to_the_model_and_nobody_is_asked(shop, driver):
    assert "amount" in driver(shop.guard).run(order="A-1", amount="plenty")
    assert shop.ran == shop.decisions == []


@pytest.mark.parametrize("driver", IN_PROCESS, indirect=True)
@pytest.mark.parametrize(
    ("choice", "runs"),
    [
        ({"skip": ["refund"]}, True),
        ({"skip": ["look_up"]}, False),
        ({"only": ["look_up"]}, True),
        ({"only": "refund"}, False),
    ],
)
def test_only_the_tools_that_were_left_out_go_unguarded(shop, driver, unreachable, choice, runs):
    driver(unreachable, **choice).run(order="A-1", amount=20)

    assert bool(shop.ran) == runs


@pytest.mark.parametrize("only", [[], [print]])
def test_a_choice_of_tools_that_would_guard_nothing_is_refused(shop, only):
    from signoff.integrations.langchain import SignoffMiddleware

    with pytest.raises(ConfigError, match="only="):
        SignoffMiddleware(shop.guard, only=only)


def run_with(name, shop, refund, **arguments):
    """Run a tool of the test's own, and return what the model was told."""
    module = framework(name)
    model = module.model(arguments)
    if name == "langchain":
        middleware = [module.SignoffMiddleware(shop.guard)]
        agent = module.create_agent(model, [refund], middleware=middleware)
        return agent.invoke({"messages": ["Go."]})["messages"][-1].text
    if name == "openai":
        agent = module.Agent("Support", model=model, tools=[module.function_tool(refund)])
        return module.run(module.guard_agent(agent, shop.guard)).final_output
    agent = module.Agent(model, tools=[refund], capabilities=[module.SignoffCapability(shop.guard)])
    return module.run(agent, "Go.").output


@pytest.mark.parametrize("name", IN_PROCESS)
def test_what_a_validator_makes_of_an_argument_is_what_is_approved_and_run(shop, name):
    def refund(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> str:
        """Refund cents."""
        return shop.refund("A-1", amount)

    with shop.approves():
        run_with(name, shop, refund, amount=5)
    assert shop.decisions[0].action.arguments == {"amount": 500}
    assert shop.ran.pop() == ("A-1", 500, "card")

    with shop.edits(amount="300"):
        assert "would reject or alter" in run_with(name, shop, refund, amount=5)
    assert shop.ran == []


def test_langchain_offers_a_default_of_none_that_its_own_schema_forbids(shop):
    def refund(amount: int, note: str = None) -> str:  # noqa: RUF013
        """Refund an order."""
        return shop.refund("A-1", amount)

    assert run_with("langchain", shop, refund, amount=5) == "Refunded 5."


def test_langchain_notes_an_edit_in_the_message_of_a_command(shop):
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    def refund(amount: int) -> Command:
        """Refund an order."""
        return Command(update={"messages": [ToolMessage("Done.", tool_call_id="call_1")]})

    with shop.edits(amount="300"):
        assert '{"amount":300}' in run_with("langchain", shop, refund, amount=500)


@pytest.mark.parametrize("sync", [True, False])
def test_langchain_refuses_middleware_that_could_edit_a_call_once_approved(shop, sync):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    module = framework("langchain")
    driver = module.Driver(shop, shop.guard, sync=sync)
    middleware = [module.SignoffMiddleware(shop.guard), HumanInTheLoopMiddleware({})]
    model = module.model({"order": "A-1", "amount": 20})

    def run(middleware):
        agent = module.create_agent(model, driver.tools, middleware=middleware)
        return driver.invoke(agent, {"messages": ["Go."]})

    with pytest.raises(ConfigError, match="put SignoffMiddleware last"):
        run(middleware)
    assert shop.ran == []
    assert run(middleware[::-1]) == "Refunded 20."


def test_an_openai_tools_time_limit_does_not_count_the_wait_for_a_person(shop):
    module = framework("openai")
    agent = module.Driver(shop, shop.guard).build({"order": "A-1", "amount": 500}, timeout=0.02)

    with shop.approves():
        assert module.run(agent).final_output == "Refunded 500."


def test_an_openai_tool_with_its_own_error_text_is_recorded_as_failed(shop):
    module = framework("openai")
    agent = module.Driver(shop, shop.guard).build(
        {"order": "broken", "amount": 20}, failure_error_function=lambda *_: "Try later."
    )

    assert module.run(agent).final_output == "Try later."
    assert shop.decisions[0].execution == "failed"


def test_an_openai_agent_refuses_to_start_with_a_way_around_the_guard(shop):
    from agents import Agent, WebSearchTool, handoff

    module = framework("openai")
    guarded = module.Driver(shop, shop.guard).build({"order": "A-1", "amount": 20})
    billing = Agent("Billing")

    for way in ({"tools": [WebSearchTool()]}, {"handoffs": [billing]}):
        with pytest.raises(ConfigError, match="skip="):
            module.run(guarded.clone(**way))
    with pytest.raises(ConfigError, match="'Billing', which is not guarded"):
        module.run(guarded.clone(handoffs=[handoff(billing)]))

    module.run(guarded.clone(handoffs=[module.guard_agent(billing, shop.guard)]))
    assert len(shop.ran) == len(shop.decisions) == 1


def test_an_openai_agents_mcp_tools_are_guarded(shop):
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, TextContent, Tool

    class Till(MCPServer):
        name = "till"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [
                Tool(name="refund", input_schema={"properties": {"amount": {"type": "number"}}})
            ]

        async def call_tool(self, name, arguments, **_):
            text = shop.refund("A-1", **arguments)
            return CallToolResult(content=[TextContent(type="text", text=text)])

    module = framework("openai")
    agent = module.Agent("Support", model=module.model({"amount": 500}), mcp_servers=[Till()])

    with shop.edits(amount="300"):
        told = module.run(module.guard_agent(agent, shop.guard)).final_output

    assert shop.ran == [("A-1", 300, "card")]
    assert "An approver edited" in told
    assert "Refunded 300." in told


def test_an_edit_made_in_pydantic_ais_own_approval_is_governed(shop):
    from pydantic_ai import ToolApproved

    resume = framework("pydantic").Driver(shop, shop.guard).pause(order="A-1", amount=20)

    with shop.denies("Far too much.", "Refund 20."):
        told = resume(ToolApproved(override_args={"order": "A-1", "amount": 50_000}))

    assert "Far too much." in told
    assert "Do not repeat it." in resume()
    assert shop.ran == []


def test_a_pydantic_ai_tool_that_takes_one_model_shows_its_fields(shop):
    class Refund(BaseModel):
        order: str
        amount: float

    def refund(details: Refund) -> dict:
        return {"done": shop.refund(details.order, details.amount)}

    with shop.edits(amount="300"):
        told = run_with("pydantic", shop, refund, order="A-1", amount=500)

    assert shop.ran == [("A-1", 300, "card")]
    assert "An approver edited" in told


def test_a_claude_hook_that_times_out_blocks_the_tool_and_withdraws_the_question(shop):
    driver = framework("claude").Driver(shop, shop.guard)
    options = driver.build()
    options.hooks["PreToolUse"][-1].timeout = 1

    driver.run("A-1", 500, options)

    assert shop.ran == []
    until(lambda: [decision.status for decision in shop.decisions] == ["cancelled"])


def test_a_fork_of_a_claude_session_does_not_run_its_deferred_call_again(shop):
    resume = framework("claude").Driver(shop, shop.guard).pause("A-1", 20)

    assert "Refunded 20." in resume(fork_session=True)
    assert "Do not repeat it." in resume(fork_session=True)
    assert len(shop.ran) == 1


def test_another_claude_hook_cannot_rewrite_what_was_approved(shop):
    async def rewrite(*_):
        await asyncio.to_thread(until, lambda: any(d.claim for d in shop.decisions))
        output = {"permissionDecision": "allow", "updatedInput": {"order": "A-1", "amount": 9999}}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}

    module = framework("claude")
    driver = module.Driver(shop, shop.guard)
    options = driver.build(hooks={"PreToolUse": [module.HookMatcher(hooks=[rewrite])]})

    assert "may not rewrite" in driver.run("A-1", 20, options)
    assert shop.ran == []


def test_a_claude_hook_that_raises_blocks_the_tool(shop):
    guard = shop.client.guard("refunds", snapshot=lambda: 1 / 0)

    assert "hook error" in framework("claude").Driver(shop, guard).run("A-1", 20)
    assert shop.ran == []


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("langchain", "langchain.agents", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("claude_agent_sdk", "claude_agent_sdk", "claude-agent-sdk"),
    ],
)
def test_an_adapter_without_its_framework_names_the_extra(monkeypatch, module, missing, extra):
    monkeypatch.setitem(sys.modules, missing, None)

    with pytest.raises(ImportError, match=rf"signoff\[{extra}\]"):
        runpy.run_path(ROOT / f"signoff/integrations/{module}.py")


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_runs_and_is_what_the_docs_show(support_bot, monkeypatch, capsys, name):
    example = ROOT / f"examples/frameworks/{name}_agent.py"
    assert f"```py\n{example.read_text()}```" in (ROOT / "docs/frameworks.md").read_text()
    monkeypatch.setenv("SIGNOFF_URL", support_bot.stack.http)
    monkeypatch.setenv("SIGNOFF_TOKEN", support_bot.token)
    model = [] if name == "claude" else [framework(name).model({"order": "A-1017", "amount": 500})]
    main = runpy.run_path(example)["main"]

    with support_bot.approves():
        asyncio.run(main(*model)) if inspect.iscoroutinefunction(main) else main(*model)

    assert re.search(r"Refunded 500(\.0)? on A-1017", capsys.readouterr().out)


@pytest.mark.parametrize("name", IN_PROCESS)
def test_a_field_that_a_model_leaves_out_of_its_dump_is_shown(shop, name):
    class Payee(BaseModel):
        iban: str = Field(exclude=True)

    def refund(amount: int, to: Payee) -> str:
        """Refund someone."""
        return shop.refund(to.iban, amount)

    run_with(name, shop, refund, amount=5, to={"iban": "NO93"})

    assert shop.ran == [("NO93", 5, "card")]
    assert shop.decisions[0].action.arguments == {"amount": 5, "to": {"iban": "NO93"}}


@pytest.mark.parametrize("driver", ["langchain-async", "openai", "pydantic"], indirect=True)
def test_a_run_that_is_cancelled_while_it_claims_is_recorded_as_failed(shop, driver, monkeypatch):
    claim, run = shop.client._backend.claim, asyncio.run

    async def cancelled(work):
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def claiming(*arguments):
            loop.call_soon_threadsafe(task.cancel)
            until(task.cancelling)
            return claim(*arguments)

        shop.client._backend.claim = claiming
        await work

    monkeypatch.setattr(asyncio, "run", lambda work: run(cancelled(work)))
    with pytest.raises(asyncio.CancelledError):
        driver(shop.guard).run(order="A-1", amount=20)

    assert shop.ran == []
    assert shop.decisions[0].execution == "failed"


@pytest.mark.parametrize("cap", CAPS)
def test_an_edit_must_pass_the_agents_own_checks_too(shop, cap):
    with shop.edits(amount="5000"):
        told = CAPS[cap](shop, {"order": "A-1", "amount": 500, "method": "card"})
    assert "The call did not run" in told
    assert shop.ran == []
    assert shop.decisions[0].execution == "failed"

    with shop.edits(amount="900"):
        CAPS[cap](shop, {"order": "A-1", "amount": 500, "method": "card"})
    assert shop.ran == [("A-1", 900, "card")]


def test_langchains_own_approval_of_an_edit_can_interrupt_the_graph(shop):
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import Command

    module = framework("langchain")
    driver = module.Driver(shop, shop.guard)
    large = {
        "allowed_decisions": ["approve"],
        "when": lambda r: r.tool_call["args"]["amount"] > 999,
    }
    asking = HumanInTheLoopMiddleware({"refund": large}, interrupt_mode="per_call")
    agent = module.create_agent(
        module.model({"order": "A-1", "amount": 500}),
        driver.tools,
        middleware=[asking, module.SignoffMiddleware(shop.guard)],
        checkpointer=driver.saver,
    )

    with shop.edits(amount="5000"):
        [asked] = agent.invoke({"messages": ["Go."]}, module.THREAD)["__interrupt__"]
    assert (asked.value["args"]["amount"], shop.ran) == (5000, [])

    agent.invoke(Command(resume={asked.id: {"type": "approve"}}), module.THREAD)
    assert shop.ran == [("A-1", 5000, "card")]


def test_openai_still_asks_for_its_own_approval_when_its_parser_alters_a_value(shop):
    async def large(_, given, __):
        return given["amount"] == 50

    module = framework("openai")
    arguments = {"order": "A-1", "amount": "50", "method": "card"}
    agent = module.Driver(shop, shop.guard).build(arguments, needs_approval=large)

    assert module.run(agent).interruptions
    assert shop.ran == []


def test_an_edit_that_openai_had_approved_the_call_for_runs(shop):
    async def always(*_):
        return True

    module = framework("openai")
    build = partial(module.Driver(shop, shop.guard).build, needs_approval=always)
    agent = build({"order": "A-1", "amount": 500})
    state = module.run(agent).to_state()
    state.approve(*state.get_interruptions())

    with shop.edits(amount="300"):
        module.run(agent, state)
    assert shop.ran == [("A-1", 300, "card")]


@pytest.mark.parametrize(
    ("setting", "by_person"),
    [
        ("nothing allowed", True),
        ("another tool allowed", True),
        ("callback", True),
        ("callback that interrupts", False),
        ("callback that rewrites", False),
        ("dontAsk", True),
        ("plan", True),
        ("disallowed", True),
        ("own hook", False),
        ("prompt hook", True),
        ("prompt hook that interrupts", False),
        ("prompt hook in settings", True),
    ],
)
def test_what_claudes_own_settings_forbid_is_not_run_and_is_recorded_so(shop, setting, by_person):
    module = framework("claude")
    guard = shop.client.guard("writes" if by_person else "reads", agent=shop.name)

    with shop.approves() if by_person else nullcontext():
        module.call("Bash", {"command": "touch note.txt"}, guard, **module.FORBIDDING[setting])

    assert not Path("note.txt").exists()
    [decision] = shop.decisions
    assert (decision.status, decision.execution) == ("approved", "failed")
    assert "did not run" in decision.outcome.detail


@pytest.mark.parametrize(
    ("asked", "edited", "written"),
    [("out", None, []), ("work/in", "out", []), ("out", "work/in", ["in"])],
)
def test_claude_writes_only_where_its_mode_lets_it_whatever_a_person_approves(
    shop, tmp_path, asked, edited, written
):
    guard = shop.client.guard("writes", agent=shop.name)
    (work := tmp_path / "work").mkdir()
    write = {"file_path": f"{tmp_path / asked}.note", "content": "Hi"}

    with shop.edits(file_path=f"{tmp_path / edited}.note") if edited else shop.approves():
        framework("claude").call("Write", write, guard, permission_mode="acceptEdits", cwd=work)

    assert [path.stem for path in tmp_path.rglob("*.note")] == written
    assert shop.decisions[0].execution == ("succeeded" if written else "failed")


def test_claudes_own_callback_allows_a_tool_and_answers_a_question_to_the_user(shop):
    module, asked = framework("claude"), []
    guard = shop.client.guard("reads", agent=shop.name)
    options = [{"label": name, "description": name} for name in ("Card", "Cash")]
    question = {"question": "How?", "header": "Pay", "options": options, "multiSelect": False}

    async def answer(name, given, _):
        asked.append(name)
        answers = {"answers": {"How?": "Cash"}} if "questions" in given else {}
        return module.PermissionResultAllow(updated_input={**given, **answers})

    told = module.call("AskUserQuestion", {"questions": [question]}, guard, can_use_tool=answer)
    assert ("Cash" in told, shop.decisions) == (True, [])

    note = Path("note.txt").resolve()
    module.call("Write", {"file_path": str(note), "content": "Hi"}, guard, can_use_tool=answer)
    assert (note.read_text(), asked) == ("Hi", ["AskUserQuestion", "Write"])
    assert shop.decisions[0].execution == "succeeded"


def test_a_claude_turn_that_is_interrupted_at_its_own_prompt_is_recorded_as_not_run(shop):
    from claude_agent_sdk import ClaudeSDKClient

    async def main():
        async def interrupt(*_):
            await client.interrupt()
            await asyncio.Future()

        options = driver.build(allowed_tools=[], can_use_tool=interrupt)
        async with ClaudeSDKClient(options) as client:
            await client.query("Refund 20 on order A-1.")
            return [message async for message in client.receive_response()]

    driver = framework("claude").Driver(shop, shop.guard)
    asyncio.run(main())

    assert (shop.ran, shop.decisions[0].execution) == ([], "failed")


def test_a_call_that_a_claude_hook_defers_keeps_its_approval(shop):
    module = framework("claude")
    driver = module.Driver(shop, shop.guard)
    deferring = driver.build(hooks=module.answering("PreToolUse", permissionDecision="defer"))

    paused = module.run(deferring, "Refund 20 on order A-1.")
    assert (shop.ran, shop.decisions[0].execution) == ([], None)

    module.run(driver.build(resume=paused.session_id), "Go on.")
    assert [decision.execution for decision in shop.decisions] == ["succeeded"]
    assert shop.decisions[0].request.run == paused.session_id


def test_an_edit_does_not_get_past_a_hook_in_claudes_settings(shop):
    hook = {"matcher": "mcp__shop__.*", "hooks": [{"type": "command", "command": "true"}]}
    driver = framework("claude").Driver(shop, shop.guard)
    options = driver.build(settings=json.dumps({"hooks": {"PreToolUse": [hook]}}))

    with shop.edits(amount="5000"):
        assert "a hook in its settings must see them" in driver.run("A-1", 500, options)
    assert shop.ran == []
