"""The dialogs behind Deny, Override and Modify, and what was entered in them."""

from typing import Any

from signoff.channels import words
from signoff.channels.editing import Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack import fields, warned
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.fields import Picked, labelled, menu, text_box
from signoff.schemas.decision import Decision
from signoff.schemas.values import dumps


def modal(title: str, blocks: list[Block]) -> Block:
    return {"type": "modal", "title": b.plain(title), "close": b.plain("Close"), "blocks": blocks}


def _form(
    decision: Decision, kind: str, submit: str, blocks: list[Block], option: str | None = None
) -> Block:
    # A submission names no message, so the dialog itself must say what it is about.
    about = {"id": decision.id, "round": decision.round, "option": option}
    about["warned"] = warned.mark(decision)
    name = words.title(decision.action) if decision.action else ""
    intro = b.context(b.plain(f"{name}, asked by {words.prose(decision.agent)}", 400))
    return {
        **modal(kind.title(), [intro, *blocks]),
        "callback_id": kind,
        "private_metadata": dumps(about),
        "submit": b.plain(submit),
        "close": b.plain("Cancel"),
    }


def notice(text: str) -> Block:
    return modal("Nothing was changed", [b.sentence(text)])


def deny(decision: Decision) -> Block:
    reason = labelled("reason", "Reason", text_box(), "The agent is told.")
    instead = labelled("instead", "What should it do instead?", text_box())
    return _form(decision, "deny", "Deny", [reason, instead])


def override(decision: Decision) -> Block:
    hint = "You approve it alone, and the audit trail records an override."
    reason = labelled("reason", "Reason", text_box(), hint, optional=False)
    return _form(decision, "override", "Override", [reason])


def entered(view: dict[str, Any]) -> dict[str, str]:
    """What each input holds, by block id. Blank is empty text."""
    return {
        block_id: Picked(option["value"])
        if (option := state.get("selected_option"))
        else state.get("value") or ""
        for block_id, element in view["state"]["values"].items()
        for state in element.values()
    }


def _substitutes(decision: Decision) -> list[str]:
    """The present action first."""
    names = [decision.action.name] if decision.action else []
    names += [option.name for option in decision.space.options]
    return list(dict.fromkeys(names))[: fields.MAX_CHOICES]


def modify(decision: Decision, draft: Draft, problem: str = "") -> Block:
    """With a `problem`, the second page: the arguments that a substitute still needs."""
    # The second page is read against the action as it is stored, which may have other parts.
    blocks = fields.draw(draft, parts=not problem)
    if problem:
        note = b.section(b.plain(f"For {words.label(draft.option.name)}: {words.prose(problem)}"))
        return _form(decision, "modify", "Apply", [note, *blocks], draft.option.name)
    if len(names := _substitutes(decision)) > 1:
        hint = "Arguments of the same name carry over."
        blocks.append(labelled("action", "Action", menu([words.label(n) for n in names], 0), hint))
    replans = decision.requirements and decision.requirements.can_replan
    hint = (
        "The model proposes again, and a person reviews that."
        if replans
        else "This denies the request and passes your words to the agent."
    )
    blocks.append(labelled("feedback", "Or describe the change", text_box(), hint))
    return _form(decision, "modify", "Apply", blocks)


def substitute(decision: Decision, inputs: dict[str, str]) -> str:
    """The name of the action that is chosen in the menu."""
    return _substitutes(decision)[int(inputs.get("action") or 0)]
