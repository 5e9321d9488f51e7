"""Async channels, models and hooks are awaited, wherever the caller is, and time-outs hold."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import (
    Action,
    Agent,
    Approved,
    CallbackApprovalChannel,
    CompositePolicy,
    FirstAvailablePolicy,
    HumanInTheLoopPolicy,
    InlinePolicy,
    LlmError,
    LlmPolicy,
    Policy,
    Rejected,
    SummarizingCompressor,
)
from signoff.llm.replies import ask
from signoff.schemas.llm import Prompt
from signoff.testing import RecordingChannel, ScriptedModel

SPACE = {"options": [{"name": "ship"}]}
SHIP = Action(name="ship")
ALLOW = InlinePolicy(Policy(default_tier=1))


def later(function):
    async def call(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return call


class AsyncModel(ScriptedModel):
    complete = later(ScriptedModel.complete)


class AsyncChannel(RecordingChannel):
    request_approval = later(RecordingChannel.request_approval)


def asking(callback, **settings):
    channel = CallbackApprovalChannel(callback)
    return HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, **settings)


@pytest.fixture(params=["from plain code", "from inside an event loop"])
def calling(request):
    inside = "inside" in request.param
    return lambda call, *args: asyncio.run(later(call)(*args)) if inside else call(*args)


def test_an_async_model_channel_and_callback_are_awaited(calling):
    model = AsyncModel(LlmError("busy", retryable=True, retry_after=0), "not JSON", SHIP)
    supervised = HumanInTheLoopPolicy(LlmPolicy(model), AsyncChannel(Approved(by="ann")))
    decision = calling(supervised.decide, SPACE)
    assert (decision.status, decision.action, decision.decided_by) == ("approved", SHIP, ("ann",))

    refused = calling(asking(later(lambda *_: Rejected("Not today."))).decide, SPACE)
    assert (refused.status, refused.reason) == ("denied", "denied by approver: Not today.")


def test_an_async_chooser_and_predicate_are_awaited(calling):
    class Chooser:
        choose = later(lambda self, space, snapshot: SHIP)

    refusing = asking(lambda *_: Rejected())
    for asks, status in ((False, "approved"), (True, "denied")):
        policy = CompositePolicy(Chooser(), refusing, later(lambda *_, asks=asks: asks))
        assert calling(policy.decide, SPACE).status == status


def test_every_part_of_an_agent_may_be_async(calling):
    entries = []

    class Parts:
        told = 0
        plan = later(lambda self, input, state: Action(name="llm_query", arguments={"prompt": "?"}))
        validate = later(lambda self, action, state: None)
        record = later(lambda self, entry: entries.append(entry["status"]))
        should_stop = later(lambda self, context: self.told == 2)
        on_iteration_complete = later(lambda self, *_: setattr(self, "told", self.told + 1))

    parts = Parts()
    agent = Agent(
        parts,
        ALLOW,
        validator=parts,
        audit_log=parts,
        stopping_policy=parts,
        llm=AsyncModel("a long answer", "short"),
        context_compressor=SummarizingCompressor(AsyncModel("gist"), max_tokens=5),
    )
    assert [step.result for step in calling(agent.run, "go").steps] == ["gist", "short"]
    assert entries == ["ran", "ran", "stopped"]


def test_an_async_channel_is_cancelled_at_the_deadline(calling):
    cancelled = threading.Event()

    async def absent(action, space):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    assert calling(asking(absent, timeout=0.3).decide, SPACE).status == "expired"
    assert cancelled.wait(20)


def test_an_async_channel_that_blocks_times_out_and_holds_up_no_other():
    release = threading.Event()
    try:
        blocking = asking(later(lambda *_: release.wait() and Approved()), timeout=0.3)
        assert blocking.decide(SPACE).status == "expired"
        assert asking(later(lambda *_: Approved())).decide(SPACE).approved
    finally:
        release.set()


def test_an_async_model_that_hangs_is_cancelled_and_may_be_tried_again():
    class Hanging:
        async def complete(self, messages, model):
            await asyncio.Event().wait()

    error = ask(Hanging(), Prompt([], "any"), timeout=0.2).error
    assert (str(error), error.retryable) == ("the call to the model timed out", True)


@pytest.mark.parametrize("error", [ValueError, TimeoutError, asyncio.CancelledError, SystemExit])
def test_what_an_async_channel_raises_is_a_failure_and_never_a_time_out(error):
    async def broken(action, space):
        raise error

    assert asking(broken, timeout_behavior="approve").decide(SPACE).status == "failed"


def test_an_async_client_can_keep_what_belongs_to_a_loop_between_calls_and_threads():
    class Pooled:
        all_here = asyncio.Barrier(3)

        async def complete(self, messages, model):
            await self.all_here.wait()
            return '{"action": {"name": "ship"}}'

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(LlmPolicy(Pooled()).choose, [SPACE] * 6)) == [SHIP] * 6


def test_an_async_channel_can_consult_a_policy_that_is_async_too():
    inner = HumanInTheLoopPolicy(LlmPolicy(AsyncModel(SHIP)), AsyncChannel(Approved()))
    outer = asking(later(lambda _, space: Approved() if inner.choose(space) else Rejected()))
    assert outer.decide(SPACE).approved
