"""Each framework's own ways to keep a refund under 1,000. Each returns what the model was told."""

import json
from functools import partial


def langchain_middleware(shop, arguments, sync=True):
    from langchain.agents.middleware import AgentMiddleware

    from tests.frameworks import with_langchain as lc

    def refusal(request):
        call = request.tool_call
        return call["args"]["amount"] > 1000 and lc.ToolMessage("No.", tool_call_id=call["id"])

    class Cap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return refusal(request) or handler(request)

        async def awrap_tool_call(self, request, handler):
            return refusal(request) or await handler(request)

    driver = lc.Driver(shop, shop.guard, sync=sync)
    middleware = [Cap(), lc.SignoffMiddleware(shop.guard)]
    agent = lc.create_agent(lc.model(arguments), driver.tools, middleware=middleware)
    return driver.invoke(agent, {"messages": ["Go."]})


def _openai(shop, arguments, **options):
    from tests.frameworks import with_openai_agents as openai

    return openai.run(openai.Driver(shop, shop.guard).build(arguments, **options)).final_output


def openai_guardrail(shop, arguments):
    from agents import ToolGuardrailFunctionOutput as Output
    from agents import tool_input_guardrail

    @tool_input_guardrail
    def cap(data):
        assert data.context.tool_arguments == data.context.tool_call.arguments
        large = json.loads(data.context.tool_arguments)["amount"] > 1000
        return Output.reject_content("No.") if large else Output.allow()

    return _openai(shop, arguments, tool_input_guardrails=[cap])


def openai_needs_approval(shop, arguments):
    async def large(_, given, __):
        return given["amount"] > 1000

    return _openai(shop, {**arguments, "amount": float(arguments["amount"])}, needs_approval=large)


def _pydantic(hook, shop, arguments):
    from pydantic_ai import ModelRetry
    from pydantic_ai.capabilities import AbstractCapability

    from tests.frameworks import with_pydantic_ai as pydantic

    async def cap(self, ctx, *, args, handler=None, **_):
        if args["amount"] > 1000:
            raise ModelRetry("No.")
        return await handler(args) if handler else args

    agent = pydantic.Driver(shop, shop.guard).build(arguments)
    capability = type("Cap", (AbstractCapability,), {hook: cap})()
    return pydantic.run(agent, "Go.", capabilities=[capability]).output


def pydantic_validator(shop, arguments):
    from pydantic_ai import ModelRetry

    from tests.frameworks import with_pydantic_ai as pydantic

    def cap(_, amount, **__):
        if amount > 1000:
            raise ModelRetry("No.")

    agent = pydantic.Driver(shop, shop.guard).build(arguments, args_validator=cap)
    return pydantic.run(agent, "Go.").output


def claude_hook(shop, arguments):
    from tests.frameworks import with_claude_agent_sdk as claude

    async def cap(event, *_):
        denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
        return {"hookSpecificOutput": denial} if event["tool_input"]["amount"] > 1000 else {}

    driver = claude.Driver(shop, shop.guard)
    options = driver.build(hooks={"PreToolUse": [claude.HookMatcher(hooks=[cap])]})
    return driver.run(arguments["order"], arguments["amount"], options)


CAPS = {
    "langchain middleware": langchain_middleware,
    "langchain async middleware": partial(langchain_middleware, sync=False),
    "openai guardrail": openai_guardrail,
    "openai needs_approval": openai_needs_approval,
    "pydantic validator": pydantic_validator,
    **{
        f"pydantic {hook}": partial(_pydantic, hook)
        for hook in ("after_tool_validate", "before_tool_execute", "wrap_tool_execute")
    },
    "claude hook": claude_hook,
}
