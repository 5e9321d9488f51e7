"""The text that is kept of each version of a policy."""

import pytest

from signoff import Policy, load_policies
from signoff.policies.texts import spec_in, text_of

RICH = r"""
roles: {finance: [ann, "007", Åse], directors: ["no"]}
people: {ann: [U01AAAAAA, ann@example.com]}
policies:
  "123":
    chooser: {priority: [b, a], fallback: false}
    instructions: "One.\n  Two: #3 \e[2J \u202e \N \t 😀 "
    remember_denials: off
    claim_within: 1h 30m
    retry_for: 1.5s
    lookups:
      zebra:
        get: '${SHOP}/v1/{goal == "a?key=1&b" ? "x" : "y"}?key=${KEY}&author={agent}&full=1'
        headers: {Authorization: 'Bearer ${TOKEN}', Cookie: 'id=${ID}', Accept: application/json}
        timeout: 0.25s
        critical: [status]
      aardvark: {when: has(lookups.zebra.id), get: 'https://shop-0123456789-abcdefghij.example/a'}
    rules:
      - {name: "true", when: 'action.name == "a"', tier: 1, sample: 0.00001, description: "é: x"}
      - {name: trial, when: "true", risk: {impact: high}, shadow: true, channel: "#money"}
    checks: {min_confidence: 1, max_snapshot_age: 90s, required_arguments: {"null": ["1"]}}
    limits:
      - {name: a, sum: amount, max: 1000.50, window: 1d, per: facts.customer}
      - {name: b, max: 1000.0, window: 36h, per: agent}
      - {name: c, max: "0.10", window: 1m}
      - {name: d, max: 1e30, window: 1m}
      - {name: e, max: 0.00000001, window: 1m}
      - {name: f, max: "12345678901234567890.123456789", window: 1m}
    approval: {role: finance, quorum: 2, escalate_after: 5m, escalate_to: directors}
    escalation: {}
"""


def test_the_text_of_a_rich_policy_loads_to_the_same_fingerprint(tmp_path):
    file = tmp_path / "signoff.yaml"
    file.write_text(RICH)
    [policy] = load_policies(file).values()
    file.write_text(text_of(policy))

    [again] = load_policies(file).values()
    assert again.model_dump() == policy.model_dump()
    assert again.fingerprint == policy.fingerprint


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/a?api_key=hunter&id={agent}", {}),
        ("/a?id={agent}&key=hunter", {}),
        ("/a?sig=hunter{agent}", {}),
        ("/a?pin=hunter", {}),
        ("/a?code=hunter0123456789abcdefgh", {}),
        ("/a?hunter0123456789abcdefgh", {}),
        ("/hooks/hunter0123456789abcdefgh/{agent}", {}),
        ("/a", {"Authorization": "Bearer hunter"}),
        ("/a", {"Authorization": "Basic ${USER}:hunter"}),
        ("/a", {"Ocp-Apim-Subscription-Key": "hunter"}),
        ("/a", {"Cookie": "a=${A}; session=hunter"}),
        ("/a", {"X-Shop": "hunter0123456789abcdefgh"}),
    ],
)
def test_a_secret_written_into_a_lookup_is_not_kept(path, headers):
    lookup = {"get": f"https://shop.example{path}", "headers": headers}
    text = text_of(Policy(lookups={"order": lookup}, mask=["pin"]))

    assert "hunter" not in text
    kept = Policy(lookups=spec_in(text)[1].lookups).lookups["order"]
    assert kept.get.startswith("https://shop.example/")
    assert list(kept.headers) == list(headers)
