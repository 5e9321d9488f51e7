"""What typing into Modify does, in Slack's dialog and at the command line."""

import pytest

from signoff import InvalidAction
from signoff.channels.slack import fields
from signoff.schemas.parameters import choices
from signoff.schemas.values import parse
from tests.support.cards import ask, dialog, in_slack, set_, submit
from tests.support.deciding import requiring
from tests.support.slack_surfaces import View

TEXT = {"type": "string"}
both = pytest.mark.parametrize("change", [submit, set_])


@both
@pytest.mark.parametrize(
    ("parameters", "typed", "expected"),
    [
        (None, "", {"note": ""}),
        (requiring(note=TEXT), "", {"note": ""}),
        (requiring(note=TEXT), '""', {"note": ""}),
        (requiring(note={"type": ["string", "number"]}), "", {"note": ""}),
        (requiring(note={"type": ["string", "null"]}), "", {"note": None}),
        (requiring(note={"type": ["string", "null"]}), '""', {"note": ""}),
        ({"properties": {"note": TEXT}}, "", {}),
        ({"properties": {"note": TEXT}}, '""', {"note": ""}),
        (None, '" "', {"note": " "}),
        (None, '"hi"', {"note": '"hi"'}),
    ],
)
def test_blank_empties_required_text_and_removes_the_rest(change, parameters, typed, expected):
    assert change(ask({"note": "hi"}, parameters), {"note": typed}).action.arguments == expected


@both
@pytest.mark.parametrize(
    ("old", "new"), [("x = 1", "    x = 1"), ("\tx = 1", "x = 1"), ("a\nb", "a\nb\n")]
)
def test_a_change_of_blanks_alone_is_a_change(change, old, new):
    assert change(ask({"code": old}), {"code": new}).action.arguments == {"code": new}


@pytest.mark.parametrize(
    "text", ["👩\u200d💻", "a\ufe0f", "a\u3000b", "1\u00a0000", "a\tb", "a\r\nb\r\n", "p\u0430y"]
)
def test_ordinary_characters_lock_no_field_and_none_is_lost(text):
    decision = ask({"text": text, "list": [text], "n": 1})
    shown = dialog(decision).fields["text"]["initial_value"]
    edited = submit(decision, {"text": shown + "!"}).action.arguments
    assert edited == {"text": text.replace("\r\n", "\n") + "!", "list": [text], "n": 1}
    assert submit(decision, {"n": "2"}).action.arguments["text"] == text


@pytest.mark.parametrize("text", ["a\u202eb", "pay\u200bpal", "a\rb"])
def test_what_a_text_box_would_hide_or_lose_is_not_offered_there(text):
    assert "Not editable here, and kept as is: text" in dialog(ask({"text": text})).text


def test_numbers_are_edited_in_plain_digits_and_those_left_alone_keep_their_spelling():
    decision = ask(parse('{"a":149.90e1,"b":[1e2,5]}'))
    shown = dialog(decision).fields
    assert (shown["a"]["initial_value"], shown["b"]["initial_value"]) == ("1499", "[100,5]")
    assert '{"a":149.90e1,"b":[1e2,6]}' in submit(decision, {"b": "[100,6]"}).action.to_json()


@pytest.mark.parametrize(("label", "value"), [("null", None), (" ", " "), ("—", "")])
def test_a_menu_gives_the_very_choice_that_was_picked(label, value):
    schema = {"type": ["string", "null"], "enum": ["a", None, " ", ""]}
    decision = ask({"by": "a"}, {"properties": {"by": schema}})
    assert submit(decision, {"by": label}).action.arguments == {"by": value}


def test_what_is_set_comes_first_and_a_default_is_named():
    optional = {"depth": {"type": "integer", "default": 3}, "path": TEXT}
    view = dialog(ask({"path": "a"}, {"properties": optional}))
    assert list(view.fields)[:2] == ["path", "depth"]
    assert view.inputs["depth"]["hint"]["text"] == "Default: 3."


EDITS = {"edits": [{"old": "a\nb", "new": "c" * 80}, {"old": "d\ne", "new": "f"}]}


def test_text_of_several_lines_inside_a_list_has_a_box_of_its_own():
    decision = ask(EDITS)
    shown = dialog(decision).fields
    assert '\n    "new": "f"' in shown["edits"]["initial_value"]
    whole = shown["edits"]["initial_value"].replace('"f"', '"g"')
    edited = submit(decision, {"edits": whole, "edits[1].old": "x\ny"}).action.arguments
    assert edited == {"edits": [EDITS["edits"][0], {"old": "x\ny", "new": "g"}]}


def test_an_edit_of_a_part_never_lands_on_an_item_that_moved_into_its_place():
    shorter = '[{"old": "d\\ne", "new": "f"}]'
    [error] = submit(ask(EDITS), {"edits": shorter, "edits[0].old": "x"})["errors"].values()
    assert "edits[0].old is changed in two places" in error


def test_a_part_is_not_taken_for_an_argument_with_a_dot_in_its_name():
    edited = submit(ask({"a": {"b": "1\n2"}, "a.b": "kept"}), {"a.b": "3"})
    assert edited.action.arguments == {"a": {"b": "3"}, "a.b": "kept"}


def test_an_object_too_long_for_one_box_is_edited_part_by_part():
    decision = ask({"mail": {"to": "ann", "text": "x" * 4000, "password": "hunter2-hunter2"}})
    assert "kept as is: mail.text, mail.password (masked)" in dialog(decision).text
    edited = submit(decision, {"mail.to": "eve"}).action.arguments
    assert edited == {"mail": {**decision.action.arguments["mail"], "to": "eve"}}


def test_broken_json_is_told_by_its_line():
    [error] = submit(ask(EDITS), {"edits": '[\n{"old" 1}\n]'})["errors"].values()
    assert "line 2" in error


def test_the_command_line_sets_adds_and_removes_a_part_by_its_schema():
    mail = {"type": "object", "properties": {"zip": TEXT, "cc": TEXT, "n": {"type": "integer"}}}
    parameters = {"properties": {"mail": {"$ref": "#/$defs/mail"}}, "$defs": {"mail": mail}}
    decision = ask({"mail": {"cc": "eve", "n": 1}}, parameters)
    edited = set_(decision, {"mail.zip": "150", "mail.cc": "", "mail.n": "2"})
    assert edited.action.arguments == {"mail": {"n": 2, "zip": "150"}}
    with pytest.raises(InvalidAction, match=r"did you mean 'mail\.zip'"):
        set_(decision, {"mail.zi": "1"})


def numbered(*elements):
    """A dialog as the first release drew it, with each field known by its position."""
    inputs = [fields.labelled(f"argument:{n}", str(n), one) for n, one in enumerate(elements)]
    return View({"submit": {}, "blocks": inputs})


def box(text):
    return {**fields.text_box(), "initial_value": text}


def test_a_dialog_that_the_first_release_opened_is_read_by_position():
    mixed = "\u0430" * 11 + "z"  # Its menu has since become too wide to be one.
    parameters = {"properties": {"note": TEXT, "size": {"enum": ["s", mixed]}, "to": TEXT}}
    decision = ask({"to": "ann", "size": "s"}, parameters)
    view = numbered(box(""), fields.menu(["s", "l"], 0), box("ann"))
    edited = submit(decision, {"0": "hi", "1": "l"}, view).action.arguments
    assert edited == {"to": "ann", "size": mixed, "note": "hi"}


def test_a_second_page_on_which_the_first_release_swapped_two_values_is_asked_again():
    options = [
        {"name": "go", "parameters": requiring(order=TEXT, customer=TEXT)},
        {"name": "credit", "parameters": requiring(customer=TEXT, order=TEXT, note=TEXT)},
    ]
    decision = ask({"order": "A-1", "customer": "Eve"}, options=options)
    swapped = numbered(box("A-1"), box("Eve"), box("Hi"))
    again = View(submit(decision, {}, swapped, "credit")["view"])
    expected = {"customer": "Eve", "order": "A-1", "note": "Hi"}
    assert submit(decision, {"note": "Hi"}, again, "credit").action.arguments == expected
    put_right = submit(decision, {"0": "Eve", "1": "A-1"}, swapped, "credit")
    assert put_right.action.arguments == expected


def example(schema):
    """A value that fits, with every part filled in and all text on two lines."""
    if allowed := choices(schema):
        return allowed[0]
    if "anyOf" in schema:
        return example(schema["anyOf"][0])
    if schema.get("type") == "object":
        return {name: example(part) for name, part in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [example(schema["items"])] * 2
    return {"string": "one\ntwo", "boolean": True}.get(schema.get("type"), 1)


def test_every_field_of_every_real_tool_is_offered_and_changes_only_itself(outside_data):
    files = [*(outside_data / "tools").glob("*.json"), outside_data / "airline" / "tools.json"]
    lists = [parse(file.read_text()) for file in files]
    tools = [tool for one in lists for tool in (one["tools"] if isinstance(one, dict) else one)]
    assert len(tools) > 50
    for tool in (tool.get("function", tool) for tool in tools):
        parameters = tool.get("inputSchema") or tool.get("input_schema") or tool["parameters"]
        decision = ask(example(parameters), parameters)
        before, view = decision.action.to_json(), dialog(decision)
        assert "\\n" not in in_slack(decision), tool["name"]
        assert view.fields.keys() >= parameters["properties"].keys(), tool["name"]
        assert list(submit(decision, {})["errors"].values()) == ["nothing was changed"]
        for label, field in view.fields.items():
            if field.get("initial_value") == "one\ntwo":
                after = submit(decision, {label: "one\n  three"}, view).action.to_json()
                assert after.count("three") == 1, label
                assert after.replace("  three", "two") == before
