"""`shell()` and `sql()` in expressions: text that is not understood never gives a quiet false."""

import json
import subprocess
import sys

import pytest

from signoff import Governance, Policy
from signoff.policies import sql
from signoff.policies.cel import budget
from signoff.policies.expressions import Broken
from signoff.policies.governance import blocked_options
from signoff.policies.lint import lint
from signoff.policies.scope import Scope
from signoff.schemas.actions import Option
from signoff.schemas.request import admit

SHELL, SQL = "shell(action.arguments.text)", 'sql(action.arguments.text, "postgres")'
WIPES = SQL + '.statements.exists(s, s.kind == "delete" && !s.filtered)'


def request(text, **more):
    return admit({"policy": "p", "action": {"name": "go", "arguments": {"text": text}}, **more})


def holds(source, text):
    asked = request(text)
    return Scope(asked).about(asked.action).holds(source)


@pytest.mark.parametrize(
    "source",
    [
        "size(R.F) > 0",
        "has(R.F)",
        'R["F"] != []',
        "R.?F.orValue([]) != []",
        'R[?"F"].hasValue()',
        '"F" in R',
        "size(R) > 1",
        'R.exists(key, key == "F")',
        "R != {'read_only': false}",
        "cel.bind(r, R, has(r.F))",
        "cel.bind(r, R, cel.bind(s, r, [1].all(r, s.?F.hasValue())))",
        "[R].exists(r, has(r.F))",
        "has((true ? R : {}).F)",
    ],
)
@pytest.mark.parametrize(
    ("call", "field", "plain", "opaque"),
    [
        (SHELL, "commands", "rm a", "$hunter2 a"),
        (SQL, "statements", "DROP TABLE a", "CALL hunter2()"),
    ],
)
def test_no_way_of_reading_a_field_hides_that_it_is_unknown(source, call, field, plain, opaque):
    source = source.replace("F", field).replace("R", call)
    assert holds(source, plain)
    with pytest.raises(Broken, match="is not wholly understood: ") as raised:
        holds(source, opaque)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        SHELL + ".read_only",
        SHELL + ".?read_only.orValue(true)",
        f"cel.bind(s, {SHELL}, s.read_only && size(s.reads) < 9)",
        '[action.arguments.text].all(t, shell(t)["read_only"])',
    ],
)
def test_read_only_is_false_where_the_text_is_not_understood(source):
    assert holds(source, "ls")
    assert [holds(source, text) for text in ("rm a", "$x", "ls\0; rm a")] == [False] * 3


@pytest.mark.parametrize(
    ("source", "text", "why"),
    [
        (SHELL + ".read_only", ["ls"], r"shell\(\) takes text"),
        (SQL + ".read_only", None, r"sql\(\) takes text"),
        (WIPES, "DELETE FROM t\0 WHERE id = 1", "NUL"),
        (f"has({SHELL}.write)", "ls", "did you mean 'writes'"),
        ("sql(action.arguments.text).read_only", "SELECT 1", "a text and its dialect"),
        (
            'sql("SELECT 1", action.arguments.text).read_only',
            "x",
            "known: postgres, mysql, sqlite$",
        ),
    ],
)
def test_a_misuse_cannot_be_evaluated(source, text, why):
    with pytest.raises(Broken, match=why):
        holds(source, text)


@pytest.mark.parametrize("text", ["rm -rf *", "ls | xargs rm", "find . -exec rm {} +"])
def test_commands_are_known_where_only_the_files_are_not(text):
    assert holds(SHELL + '.commands.exists(c, c.name == "rm")', text)
    for source in (f"has({SHELL}.writes)", f'"writes" in {SHELL}'):
        with pytest.raises(Broken, match="not wholly understood"):
            holds(source, text)


@pytest.mark.parametrize(
    "test",
    [
        '"-f" in c.args',
        'has(c.args) && "-f" in c.args',
        '"-f" in c.?args.orValue([])',
        '"args" in c',
        'c == {"name": "rm", "args": ["-f"]}',
    ],
)
def test_arguments_that_are_made_at_run_time_cannot_be_evaluated(test):
    source = f'{SHELL}.commands.exists(c, c.name == "rm" && {test})'
    assert holds(source, "rm -f")
    with pytest.raises(Broken):
        holds(source, "echo -f | xargs rm")


def test_the_rules_of_one_decision_parse_a_text_once_and_keep_nothing(monkeypatch):
    rules = [WIPES, SQL + ".read_only", f'["a", "b"].exists(t, t in {SQL}.statements[0].tables)']
    policy = Policy(rules=[{"name": f"r{n}", "when": w, "tier": 2} for n, w in enumerate(rules)])
    parsed, real = [], sql.understand
    monkeypatch.setattr(sql, "understand", lambda *given: parsed.append(given) or real(*given))
    for _ in range(2):
        found = Governance(policy).evaluate(request("DELETE FROM b"))
        assert [rule.name for rule in found.rules] == ["r0", "r2"]
    assert len(parsed) == 2


def test_parsing_is_charged_to_the_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0.01)
    texts = [f"SELECT {n}" + ", a" * 200 for n in range(500)]
    with pytest.raises(Broken, match="processor time"):
        holds('action.arguments.text.all(t, sql(t, "mysql").read_only)', texts)


def test_an_option_is_not_blocked_for_arguments_that_it_has_not_got_yet():
    rules = [f"!{SHELL}.read_only", WIPES, 'action.name == "b" && !shell(goal).read_only']
    policy = Policy(
        rules=[{"name": f"r{n}", "when": w, "deny": "No."} for n, w in enumerate(rules)]
    )
    asked = admit({"policy": "p", "goal": "rm a", "options": [{"name": "a"}, {"name": "b"}]})
    assert [one.name for one in blocked_options(policy, asked)] == ["b"]


def test_a_library_is_loaded_with_the_policy_that_uses_it_and_no_sooner_or_later():
    script = f"""
import json, sys
from signoff import Governance, Policy
def loaded():
    return sorted(m for m in sys.modules if m.startswith(("sqlglot", "tree_sitter")))
for when in ["true", {SHELL + ".read_only"!r}, {SQL + ".read_only"!r}]:
    governance = Governance(Policy(rules=[dict(name="r", when=when, tier=1)]))
    before = loaded()
    for text in ("ls | wc", "SELECT lower(a), j->'k' FROM t WHERE b = 1"):
        governance.classify(dict(action=dict(name="go", arguments=dict(text=text))))
    assert loaded() == before
    print(json.dumps([name in before for name in ("tree_sitter", "sqlglot")]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert list(map(json.loads, printed)) == [[False, False], [True, False], [True, True]]


TOOL = Option(
    name="go", parameters={"properties": {"text": {"type": "string"}, "n": {"type": "number"}}}
)


@pytest.fixture
def errors(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def errors(when, tools):
        rules = [{"name": "r", "when": when, "deny": "No way."}]
        (path := tmp_path / "signoff.yaml").write_text(
            json.dumps({"policies": {"p": {"rules": rules}}})
        )
        return [found.message for found in lint(path, tools) if found.level == "error"]

    return errors


@pytest.mark.parametrize("tools", [(), [TOOL]])
@pytest.mark.parametrize(
    ("when", "said"),
    [
        (SHELL + ".readonly", "did you mean 'read_only'?"),
        (f"cel.bind(s, {SHELL}, has(s.write))", "did you mean 'writes'?"),
        (SHELL + '.commands.exists(c, "-f" in c.arg)', "did you mean 'args'?"),
        (SHELL + '.commands.exists(c, c == "rm")', "is an object, but is compared with text"),
        (SHELL, "a condition takes a boolean"),
        ('shell("ls", "bash").read_only', "shell takes one text"),
        ("action.arguments.text.shell().read_only", "shell takes one text"),
        ("sql(action.arguments.text).read_only", "a text and its dialect"),
        ('sql(goal, "postgress").read_only', "did you mean 'postgres'?"),
        (SQL + '.statements.exists(s, s.kind == "DELETE")', "is never 'DELETE'"),
        (SQL + '.statements.exists(s, "Users" in s.tables)', "write it in lower case"),
    ],
)
def test_policy_check_names_a_mistake_once(errors, tools, when, said):
    [message] = errors(when, tools)
    assert said in message


def test_policy_check_passes_sound_rules_and_knows_the_type_of_an_argument(errors):
    sound = (
        f'{WIPES} || {SHELL}.writes.exists(p, p.endsWith(".env")) || sql(goal, "MariaDB").read_only'
    )
    assert errors(sound, ()) == errors(sound, [TOOL]) == []
    [message] = errors("shell(action.arguments.n).read_only", [TOOL])
    assert "n is a number, but shell() takes text" in message
