"""An agent written against the release. It runs on that release's client: FOLDER URL [TOKEN]."""

import asyncio
import sys

import pytest

import signoff
from signoff import AsyncClient, Client, Conflict, NotApproved

folder, *address = sys.argv[1:]
assert signoff.__file__.startswith(folder)
client = Client(*address)


def refund(amount, **more):
    action = {"name": "refund", "arguments": {"amount": amount}}
    return {"policy": "refunds", "agent": f"old-{len(address)}", "action": action, **more}


# A default is governed, yet the action is still claimed as it was sent.
schema = {"properties": {"amount": {"type": "number"}, "notify": {"default": True}}}
asked = refund(5, key="once", options=[{"name": "refund", "parameters": schema}])
small = client.decide(asked)
assert small.approved
assert client.submit(asked).id == small.id
assert client.claim(small.id, asked["action"]).execution == "unknown"
with pytest.raises(Conflict):
    client.claim(small.id, small.action)
assert client.outcome(small.id, True).execution == "succeeded"

assert client.cancel(client.submit(refund(900)).id).status == "cancelled"


@client.guard("refunds", agent=f"old-{len(address)}", goal="wants an answer")
def pay(amount: int, order: str = "A-1") -> int:
    return amount


assert pay(500) == 250  # A person halves it,
with pytest.raises(NotApproved, match="Too much") as denied:
    pay(700)  # denies this,
with pytest.raises(NotApproved) as repeated:
    pay(700)
assert repeated.value.decision.repeats == denied.value.decision.id
assert pay(500) == 250  # and is told of the earlier edit, and halves it again.


async def in_a_loop():
    async with AsyncClient(*address) as other:
        return await other.decide(refund(6))


assert asyncio.run(in_a_loop()).approved
client.close()
