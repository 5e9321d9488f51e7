"""The dialogs behind Deny, Override and Modify, and how to read them back."""

import re
from typing import Any

from signoff.channels import words
from signoff.channels.editing import Argument, Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.policies.answers import MAX_TEXT
from signoff.schemas.decision import Decision
from signoff.schemas.values import dumps

_MAX_FIELDS = 90  # A dialog holds 100 blocks,
_MAX_VIEW = 200_000  # and 250 kB,
_MAX_CHOICES = 100  # and a menu 100 options
_MAX_LABEL = 75  # of this length.


def modal(title: str, blocks: list[Block]) -> Block:
    return {"type": "modal", "title": b.plain(title), "close": b.plain("Close"), "blocks": blocks}


def _form(
    decision: Decision, kind: str, submit: str, blocks: list[Block], option: str | None = None
) -> Block:
    # A submission names no message, so the dialog itself must say what it is about.
    about = {"id": decision.id, "round": decision.round, "option": option}
    name = words.title(decision.action) if decision.action else ""
    intro = b.context(b.plain(f"{name}, asked by {words.prose(decision.agent)}", 400))
    return {
        **modal(kind.title(), [intro, *blocks]),
        "callback_id": kind,
        "private_metadata": dumps(about),
        "submit": b.plain(submit),
        "close": b.plain("Cancel"),
    }


def _input(
    block_id: str, label: str, element: Block, hint: str = "", optional: bool = True
) -> Block:
    return {
        "type": "input",
        "block_id": block_id,
        "label": b.plain(label, 300),
        "optional": optional,
        "element": {"action_id": "value", **element},
        **({"hint": b.plain(hint, 300)} if hint else {}),
    }


def _text_box(multiline: bool = True) -> Block:
    return {"type": "plain_text_input", "multiline": multiline, "max_length": MAX_TEXT}


def _menu(labels: list[str], chosen: int | None) -> Block:
    options = [
        {"text": b.plain(text, _MAX_LABEL), "value": str(i)} for i, text in enumerate(labels)
    ]
    initial = {} if chosen is None else {"initial_option": options[chosen]}
    return {"type": "static_select", "options": options, **initial}


def notice(text: str) -> Block:
    return modal("Nothing was changed", [b.sentence(text)])


def deny(decision: Decision) -> Block:
    reason = _input("reason", "Reason", _text_box(), "The agent is told.")
    instead = _input("instead", "What should it do instead?", _text_box())
    return _form(decision, "deny", "Deny", [reason, instead])


def override(decision: Decision) -> Block:
    hint = "You approve it alone, and the audit trail records an override."
    return _form(
        decision, "override", "Override", [_input("reason", "Reason", _text_box(), hint, False)]
    )


def _is_menu(argument: Argument) -> bool:
    """Choices that had to be cut might look alike."""
    labels = [words.visible(argument.spell(choice)) for choice in argument.choices or ()]
    return 0 < len(labels) <= _MAX_CHOICES and all(b.cost(text) <= _MAX_LABEL for text in labels)


def _field(block_id: str, argument: Argument) -> Block:
    text = argument.text
    if _is_menu(argument):
        spelled = [argument.spell(choice) for choice in argument.choices or ()]
        labels = [words.visible(choice) for choice in spelled]
        element = _menu(labels, spelled.index(text) if text in spelled else None)
    elif argument.kind in ("number", "integer") and re.fullmatch(
        r"(-?\d{1,15}(\.\d{1,15})?)?", text
    ):
        decimal = argument.kind == "number" or "." in text
        element = {"type": "number_input", "is_decimal_allowed": decimal}
    else:
        element = _text_box(multiline="\n" in text or len(text) > 80)
    if text and not _is_menu(argument):
        element["initial_value"] = text
    json = "Written as JSON. " if argument.kind in ("array", "object", "json") else ""
    return _input(
        block_id, words.label(argument.name), element, json + words.prose(argument.description)
    )


def _editable(argument: Argument) -> bool:
    """A text box would cut a long value, and would hide or lose invisible characters."""
    flat = argument.text.replace("\n", "")
    return not argument.masked and len(argument.text) < MAX_TEXT and words.visible(flat) == flat


def _substitutes(decision: Decision) -> list[str]:
    """The present action first."""
    names = [decision.action.name] if decision.action else []
    names += [option.name for option in decision.space.options]
    return list(dict.fromkeys(names))[:_MAX_CHOICES]


def modify(decision: Decision, draft: Draft, problem: str = "") -> Block:
    """With a `problem`, the second page: the arguments that a substitute still needs."""
    blocks: list[Block] = []
    fixed: list[str] = []
    room = _MAX_VIEW
    for index, argument in enumerate(draft.arguments):
        field = _field(f"argument:{index}", argument) if _editable(argument) else None
        if field and len(blocks) < _MAX_FIELDS and (spent := b.size([field])) <= room:
            blocks.append(field)
            room -= spent
        else:
            fixed.append(words.label(argument.name) + (" (masked)" if argument.masked else ""))
    if fixed:
        blocks.append(
            b.context(b.plain(f"Not editable here, and kept as is: {', '.join(fixed)}", 1500))
        )
    if problem:
        note = b.section(b.plain(f"For {words.label(draft.option.name)}: {words.prose(problem)}"))
        return _form(decision, "modify", "Apply", [note, *blocks], draft.option.name)
    if len(names := _substitutes(decision)) > 1:
        hint = "Arguments of the same name carry over."
        blocks.append(_input("action", "Action", _menu([words.label(n) for n in names], 0), hint))
    replans = decision.requirements and decision.requirements.can_replan
    hint = (
        "The model proposes again, and a person reviews that."
        if replans
        else "This denies the request and passes your words to the agent."
    )
    blocks.append(_input("feedback", "Or describe the change", _text_box(), hint))
    return _form(decision, "modify", "Apply", blocks)


def entered(view: dict[str, Any]) -> dict[str, str]:
    """What each input holds, by block id. Blank is empty text."""
    return {
        block_id: (state.get("selected_option") or state).get("value") or ""
        for block_id, element in view["state"]["values"].items()
        for state in element.values()
    }


def block_of(draft: Draft, name: str | None) -> str | None:
    names = [argument.name for argument in draft.arguments]
    return f"argument:{names.index(name)}" if name in names else None


def typed(draft: Draft, inputs: dict[str, str]) -> dict[str, str]:
    """The text given for each argument that had a field."""
    texts = {}
    for index, argument in enumerate(draft.arguments):
        if (text := inputs.get(f"argument:{index}")) is not None:
            if text and _is_menu(argument):
                text = argument.spell((argument.choices or [])[int(text)])
            texts[argument.name] = text
    return texts


def substitute(decision: Decision, inputs: dict[str, str]) -> str:
    """The name of the action that is chosen in the menu."""
    return _substitutes(decision)[int(inputs.get("action") or 0)]
