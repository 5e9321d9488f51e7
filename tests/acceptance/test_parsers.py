"""`shell()` and `sql()` wherever a policy has an expression: in both drivers, eval and replay."""

import json

from signoff import Action, InlinePolicy, Rejected, load_policies
from signoff.testing import RecordingChannel
from tests.support.facts_server import FactsServer
from tests.support.stack import Stack

CONFIG = """
roles: {dba: [U01ANN]}
policies:
  p:
    default_tier: 1
    approval: {role: dba, channel: C0CARDS}
    lookups:
      load: {when: 'action.name == "query" && !SQL.read_only', get: SOURCE/load}
    rules:
      - name: wipe
        when: action.name == "query" && SQL.statements.exists(s, s.kind == "delete" && !s.filtered)
        deny: Name the rows.
      - {name: busy, when: 'has(lookups.load) && lookups.load.busy', tier: 2}
      - {name: files, when: 'action.name == "write"', tier: 3}
    checks:
      custom: [{name: reads, require: 'action.name != "shell" || SHELL.read_only'}]
  limited:
    extend: p
    limits:
      - {name: rm, when: 'action.name == "shell" && size(SHELL.commands) > 1', max: 1, window: 1h}
""".replace("SQL", 'sql(action.arguments.text, "postgres")').replace(
    "SHELL", "shell(action.arguments.text)"
)
CASES = [
    ("query", "SELECT * FROM t", 1, "default"),
    ("query", "DELETE FROM t WHERE id = 7", 2, "rule 'busy'"),
    ("query", "DELETE FROM t WHERE id = id", 4, "Name the rows."),
    ("query", "CALL unlogged()", 4, "rule 'wipe' could not be evaluated"),
    ("shell", "ls | wc -l", 1, "default"),
    ("shell", "rm a", 3, "the reads check failed"),
]


def is_judged(decision):
    return decision.evaluation is not None


def test_both_drivers_eval_and_replay_agree(tmp_path):
    with FactsServer() as source, Stack(tmp_path, CONFIG.replace("SOURCE", source.url)) as stack:
        source.answers["/load"] = {"busy": True}
        stack.start()
        policy = load_policies(stack.config_file)["p"]
        for name, text, tier, why in CASES:
            action = Action(name=name, arguments={"text": text})
            inline = InlinePolicy(policy, RecordingChannel(Rejected(by="U01ANN")))
            submitted = stack.submit("p", name, action.arguments)
            judged = stack.until(submitted, is_judged)
            for decision in (judged, inline.decide({"options": [{"name": name}]}, action=action)):
                assert (decision.tier, why in decision.evaluation.reason) == (tier, True), text

        piped = [stack.submit("limited", "shell", {"text": f"ls {n} | wc -l"}) for n in "ab"]
        assert sorted(stack.until(one, is_judged).tier for one in piped) == [1, 3]

        action = {"name": "query", "arguments": {"text": "CALL unlogged()"}}
        (tmp_path / "request.json").write_text(json.dumps({"policy": "p", "action": action}))
        tried = stack.cli("policy", "eval", str(tmp_path / "request.json"))
        assert "the SQL is not wholly understood" in " ".join(tried.stdout.split())
        assert "unlogged" not in tried.stderr + stack.logs

        stack.config_file.write_text(stack.config_file.read_text().replace(" && !s.filtered", ""))
        replayed = stack.cli("policy", "replay", "--json").stdout
        assert "id = 7" in replayed
        assert "SELECT" not in replayed

        diff = "--- /a\n+++ /a\n@@ -1 +1 @@\n-old\n+new\n"
        card = stack.card(stack.submit("p", "write", {"diff": diff}, metadata={"cwd": "/srv"}))
        assert "│ -old\n│ +new\n*Working folder (the agent's word)*" in card.text
