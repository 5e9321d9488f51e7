"""The output of Tenor's own evaluator goes through the workers unchanged."""

import json

import pytest

from tests.support.claude_server import question
from tests.support.stack import Stack

CONFIG = """
policies:
  llm: {chooser: llm, default_tier: 1}
  first: {chooser: first, default_tier: 1}
"""


@pytest.fixture(scope="module")
def inputs(outside_data):
    paths = sorted((outside_data / "tenor").glob("*.json"))
    return {path.stem: json.loads(path.read_text()) for path in paths}


@pytest.fixture(scope="module")
def stack(inputs, tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        stack.claude.default = last_of_everything
        stack.worker()
        yield stack


def last_of_everything(call):
    """Answer from the call alone, so that a prompt or a schema that lacks something shows."""
    data = json.loads(question(call).removeprefix("<data>").removesuffix("</data>"))
    *_, typed, _null = call["output_config"]["format"]["schema"]["properties"]["action"]["anyOf"]
    entities = typed["properties"]["arguments"]["properties"]
    action = {
        "flow_id": data["options"][-1]["name"],
        "instance_bindings": {entity: ids["enum"][-1] for entity, ids in entities.items()},
    }
    return {"action": action, "reasoning": "It is the last."}


@pytest.mark.parametrize(("policy", "position", "calls"), [("llm", -1, 1), ("first", 0, 0)])
def test_every_input_abstains_or_ends_in_one_instance_for_each_entity(
    stack, inputs, policy, position, calls
):
    submitted = {
        name: stack.submit(policy, goal=f"[{policy} {name}]", **given)
        for name, given in inputs.items()
    }
    statuses = []
    for name, decision in submitted.items():
        ended, flows = stack.ended(decision), inputs[name]["action_space"]["actions"]
        made = len(stack.claude.calls(decision.request.goal))
        statuses.append(ended.status)
        if not flows:
            assert (ended.status, ended.action, made) == ("abstained", None, 0), name
            continue
        flow = flows[position]
        assert (ended.status, ended.tier, made) == ("approved", 1, calls), (name, ended.reason)
        assert ended.action.model_dump() == {
            "name": flow["flow_id"],
            "arguments": {name: ids[position] for name, ids in flow["instance_bindings"].items()},
            "persona": flow["persona_id"],
        }
    assert (statuses.count("abstained"), statuses.count("approved")) == (15, 23)
