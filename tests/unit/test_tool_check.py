"""`policy check --tools` finds what cannot fit the tools, and leaves a sound policy alone."""

import json
import sys

import pytest
from typer.testing import CliRunner

from signoff.cli import app
from signoff.policies.lint import lint
from signoff.policies.tool_lists import read_tools

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def having(**properties):
    return {"type": "object", "properties": properties}


SCHEMAS = {
    "refund": having(order=TEXT, amount=NUMBER, urgent={"type": "boolean"}),
    "get_order": having(order=TEXT) | {"additionalProperties": False},
    "get_time": having(),
    "ship": having(
        order=TEXT,
        speed={"anyOf": [{"$ref": "#/$defs/speed"}, {"type": "null"}]},
        to={"allOf": [having(city=TEXT), having(zip=TEXT)]},
        lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
        pay={"oneOf": [having(by={"const": "card"}, last4=TEXT), having(by={"const": "cash"})]},
        ref={"type": ["string", "integer"]},
        notes={"type": "object"},
        counts={"type": "object", "additionalProperties": {"type": "integer"}},
    )
    | {
        "$defs": {
            "speed": {"enum": ["slow", "fast"]},
            "line": having(sku=TEXT, price=NUMBER, part={"$ref": "#/$defs/line"}),
        }
    },
}
MCP = [{"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()]
SHIP, REFUND = 'action.name == "ship" && ', 'action.name == "refund" && '


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)

    def check(*keys, tools=MCP):
        """The keys start on line 4. `A.` stands for the arguments."""
        lines = ["policies:", "  p:", "    default_tier: 1", *(f"    {key}" for key in keys)]
        (tmp_path / "signoff.yaml").write_text("\n".join(lines).replace("A.", "action.arguments."))
        (tmp_path / "tools.json").write_text(json.dumps(tools))
        found = lint(tmp_path / "signoff.yaml", read_tools(tmp_path / "tools.json"))
        return [finding for finding in found if "names no role" not in finding.message]

    return check


def rule(when):
    return f"rules: [{{name: r, when: '{when}', deny: Never.}}]"


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ('action.name == "refnud"', "no tool 'refnud'; did you mean 'refund'?"),
        ('"refnud" != action.name', "no tool 'refnud'"),
        ('action["name"] in ["ship", "refnud"]', "no tool 'refnud'"),
        ('action.name in {"refnud": 1}', "no tool 'refnud'"),
        ('["ship", "refnud"].exists(n, n == action.name)', "no tool 'refnud'"),
        ('action.name.startsWith("list_")', "no tool's name fits startsWith('list_')"),
        ('action.name.matches("^(drop|purge)")', "no tool's name fits"),
        (REFUND + "A.amout > 1", "no argument 'amout' (refund); did you mean 'amount'?"),
        ('A.speed == "fast" && action.name == "refund"', "no argument 'speed' (refund)"),
        ('action.name != "refund" || A.speed == "fast"', "no argument 'speed' (refund)"),
        ('action.name == "refund" ? A.speed == "fast" : false', "no argument 'speed'"),
        ('action.name in ["refund", "ship"] && A.amount > 1', "'amount' (ship)"),
        ('action.name == "get_time" && A.zone == "x"', "no argument 'zone'"),
        ("has(A.amout) && A.amout > 1", "did you mean 'amount'?"),
        ("A.?amout.orValue(0) > 1", "did you mean 'amount'?"),
        ('"amout" in action.arguments', "did you mean 'amount'?"),
        ('action.name == "get_order" && has(A.force)', "no argument 'force'"),
        (SHIP + 'A.to.cty == "Oslo"', "'to.cty' (ship); did you mean 'city'?"),
        (SHIP + "A.lines.exists(l, l.part.prize > 1)", "'lines[].part.prize'"),
        (SHIP + "A.lines.filter(l, l.price > 1)[0].skew == agent", "'lines[].skew'"),
        (SHIP + "cel.bind(a, action.arguments, a.sped == agent)", "'sped'"),
        (SHIP + "A.lines.map(l, l.sku).sum() > 1", "is text, but sum() takes a number"),
        (SHIP + 'A.speed == "fsat"', "speed is never 'fsat' (ship); did you mean 'fast'?"),
        ('A.?speed.orValue("") in ["slow", "fsat"]', "speed is never 'fsat'"),
        ('has(A.speed) && A.speed == "fsat"', "speed is never 'fsat'"),
        (SHIP + 'A.pay.by == "cheque"', "pay.by is never"),
        (SHIP + 'A.counts.boxes == "2"', "counts.boxes is a number"),
        (SHIP + 'A.lines.contains("x")', "lines is a list, but contains() takes text"),
        (SHIP + 'A.lines.sku == "x"', "lines is a list"),
        (REFUND + "A.order > 100", "order is text, but is compared with a number"),
        (REFUND + "A.order * 2 > 100", "arithmetic takes a number"),
        (REFUND + "A.order < now", "timestamp()"),
        (REFUND + 'A.urgent == "true"', "remove the quotes"),
        (REFUND + 'A.amount in ["1"]', "amount is a number"),
        (REFUND + 'A.amount.startsWith("1")', "startsWith() takes text"),
        (REFUND + "A.amount", "a condition takes a boolean"),
        ('earlier.exists(e, e.action.name == "refnud")', "no tool 'refnud'"),
        ('"refnud" in earlier.map(e, e.action.name)', "no tool 'refnud'"),
        ('earlier[0].action.name == "refnud"', "no tool 'refnud'"),
        ('earlier.exists(e, e.status == "aproved")', "did you mean 'approved'?"),
        (SHIP + 'earlier.exists(e, e.action.name == "refund" && e.A.ref == A.ref)', "(refund)"),
        ('earlier.filter(e, e.action.name == "ship").map(e, e.A.amount).sum() > 1', "(ship)"),
    ],
)
def test_what_cannot_fit_the_tools_is_one_error_at_its_line(check, when, said):
    [found] = check(rule(when))
    assert (found.level, found.line, found.key) == ("error", 4, "policies.p.rules[0].when")
    assert said in found.message


@pytest.mark.parametrize(
    "when",
    [
        'action.name.startsWith("get_") && action.name != "refund"',
        '!(action.name in ["get_time"]) && A.order == "x"',
        'action.name.upperAscii().split("_")[0] == "REFUND" && A.amount > 1',
        '["ref", "shi"].exists(p, action.name.startsWith(p)) && A.order != ""',
        '(action.name == "refund" && A.amount > 1) || (action.name == "ship" && A.ref == 1)',
        "has(A.amount) && A.amount > 1.5",
        "!has(A.amount) || A.amount * 2 <= facts.most",
        "has(A.lines) ? A.lines.map(l, l.price).sum() > 1 : false",
        '"amount" in action.arguments && A.urgent',
        'A.?to.city.orValue("") == "Oslo" || A.?speed.orValue("none") == "none"',
        "A.?amount.hasValue() && A.amount > 1",
        "A.?lines.orValue([]).exists(l, l.price > 1)",
        REFUND + 'type(A.amount) == string && A.amount.startsWith("-")',
        REFUND + 'double(A.order) > 1 && string(A.amount).endsWith("9") && A.order != null',
        REFUND + 'timestamp(A.order) + duration("1h") < now && size(A.order + "x") > 1',
        SHIP + 'A.notes.any.thing > 1 && A.counts.boxes > 1 && A.to.zip == A.to["city"]',
        SHIP + 'A.ref == "a" && A.pay.by == "card" && A.pay.last4 == "1" && A.speed != ""',
        SHIP + 'A.speed.upperAscii() == "FAST" && A.notes.all(k, k.startsWith("x"))',
        SHIP + 'A.lines.exists(action, action.sku == "x") && A.lines.existsOne(l, has(l.part))',
        SHIP + 'A.lines.sortBy(l, l.price)[0].sku == "x" && A.?ref.optMap(r, r == 1).orValue(true)',
        'facts.items.exists(i, i.name == "other") && action.arguments.all(k, k != "x")',
        'earlier.exists(e, e.action.name != "" && e.status == "approved" && e.execution == null)',
        REFUND + 'earlier.filter(e, e.action.name == "refund").map(e, e.A.amount).sum() > A.amount',
        SHIP + "earlier.exists(e, has(e.A.order) && e.A.order == A.order)",
    ],
)
def test_a_sound_rule_has_no_findings(check, when):
    assert check(rule(when)) == []


@pytest.mark.parametrize(
    ("when", "said"), [("A.amount > 1", "use has()"), (REFUND + "has(A.bypass)", "'bypass'")]
)
def test_what_may_be_meant_is_only_a_warning(check, when, said):
    [found] = check(rule(when))
    assert found.level == "warning"
    assert said in found.message


def test_a_tool_without_a_schema_takes_any_argument(check):
    tools = [*MCP, {"type": "bash_20250124", "name": "bash"}]
    assert check(rule('action.name == "bash" && A.command.x > 1'), tools=tools) == []
    assert check(rule("has(A.command)"), tools=tools) == []


def test_limits_lookups_and_checks_are_held_against_the_tools_that_they_apply_to(check):
    def findings(order, amount, tool):
        refunds = """when: 'action.name == "refund"'"""
        return check(
            "lookups:",
            f"  one: {{{refunds}, get: 'https://shop.example/{{A.{order}}}'}}",
            f"  two: {{when: 'has(lookups.one) && A.{amount} > 1', get: 'https://shop.example'}}",
            "limits:",
            f"  - {{name: a, {refunds}, sum: {amount}, max: 1, window: 1h}}",
            f"  - {{name: b, {refunds}, per: A.{order}, max: 1, window: 1h}}",
            "checks:",
            f"  required_arguments: {{{tool}: [to.city], refund: [{order}]}}",
            f"  match_facts: {{{order}: order.id}}",
            f"""  custom: [{{name: c, require: 'action.name != "refund" || A.{amount} > 0'}}]""",
        )

    assert findings("order", "amount", "ship") == []
    found = findings("ordr", "amout", "shp")
    assert [(f.level, f.line) for f in found] == [
        ("error", n) for n in (5, 6, 8, 9, 11, 11, 12, 13)
    ]


def run(*arguments):
    return CliRunner().invoke(app, ["policy", "check", "signoff.yaml", *arguments])


@pytest.mark.parametrize(
    "tools",
    [
        {"tools": MCP, "nextCursor": None},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": MCP}},
        [{"name": n, "input_schema": s} for n, s in SCHEMAS.items()],
        [{"type": "function", "name": n, "parameters": s} for n, s in SCHEMAS.items()],
        [
            {"type": "function", "function": {"name": n, "parameters": s}}
            for n, s in SCHEMAS.items()
        ],
    ],
)
def test_the_command_reads_every_spelling_and_exits_1(check, tools):
    check(rule(REFUND + "A.amout > 1"), tools=tools)
    assert run().exit_code == 0
    done = run("--tools", "tools.json", "--json")
    finding, summary = map(json.loads, done.stdout.splitlines())
    assert (done.exit_code, finding["line"], summary["errors"]) == (1, 4, 1)


def test_lists_add_up_and_can_be_meant_for_one_policy(check, tmp_path):
    check(rule('action.name == "ship"'))
    with (tmp_path / "signoff.yaml").open("a") as file:
        file.write("\n  q:\n    " + rule('action.name == "deploy"'))
    (tmp_path / "more.json").write_text('\ufeff[{"name": "deploy"}]\r\n\r\n', encoding="utf-8")
    assert run("--tools", "tools.json").exit_code == 1
    assert run("--tools", "tools.json", "--policy", "p").exit_code == 0
    assert run("--tools", "tools.json", "--tools", "more.json").exit_code == 0
    assert "no policy 'pp'" in str(run("--tools", "tools.json", "--policy", "pp").exception)


@pytest.mark.parametrize("text", ["", "[]", "{}", "5", "[5]", '{"name": "a"}', '[{"nme": "a"}]'])
def test_a_file_that_is_no_list_of_tools_never_passes(check, tmp_path, text):
    check()
    (tmp_path / "tools.json").write_text(text)
    assert str(run("--tools", "tools.json").exception).startswith("tools.json")


def test_a_tool_with_a_bad_schema_is_named_and_spoils_no_other(check):
    tools = [*MCP, {"name": "odd", "inputSchema": having(x={"type": "nmber"})}]
    assert check(rule('action.name == "odd" && A.y > 1'), tools=tools) == []
    done = run("--tools", "tools.json")
    assert done.exit_code == 0
    assert "would be blocked" in done.stdout
