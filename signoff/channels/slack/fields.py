"""A dialog's inputs: one for each argument, and how to read them back."""

import hashlib
import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from signoff.channels.arguments import Argument
from signoff.channels.editing import Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.words.characters import fits_a_text_box, visible
from signoff.machine.answers import MAX_TEXT
from signoff.schemas.values import encode

_MAX_FIELDS = 90  # A dialog holds 100 blocks,
_MAX_VIEW = 200_000  # and 250 kB,
MAX_CHOICES = 100  # and a menu 100 options
_MAX_LABEL = 75  # of this length.
_MAX_PARTS = 20
_MAX_SEARCHED = 200  # The dialog must open within three seconds, however large an argument is.
_ONE_LINE = 80
_NUMBER = re.compile(r"(-?\d{1,15}(\.\d{1,15})?)?")


class Picked(str):
    """The value of a menu's option, as against text that was typed."""


def labelled(
    block_id: str, label: str, element: Block, hint: str = "", optional: bool = True
) -> Block:
    return {
        "type": "input",
        "block_id": block_id,
        "label": b.plain(label, 300),
        "optional": optional,
        "element": {"action_id": "value", **element},
        **({"hint": b.plain(hint, 500)} if hint else {}),
    }


def text_box(multiline: bool = True) -> Block:
    return {"type": "plain_text_input", "multiline": multiline, "max_length": MAX_TEXT}


def menu(labels: list[str], chosen: int | None) -> Block:
    options = [
        {"text": b.plain(text, _MAX_LABEL), "value": str(i)} for i, text in enumerate(labels)
    ]
    initial = {} if chosen is None else {"initial_option": options[chosen]}
    return {"type": "static_select", "options": options, **initial}


def draw(draft: Draft, *, parts: bool) -> list[Block]:
    """With `parts`, text of several lines inside a list or an object gets a box of its own."""
    blocks: list[Block] = []
    fixed: list[str] = []
    room = _MAX_VIEW
    for argument in _offered(draft, parts=parts):
        fits = len(blocks) < _MAX_FIELDS and _editable(argument)
        if fits and (spent := b.size([field := _field(draft, argument)])) <= room:
            blocks.append(field)
            room -= spent
        else:
            fixed.append(argument.place + (" (masked)" if argument.masked else ""))
    if fixed:
        note = f"Not editable here, and kept as is: {', '.join(fixed)}"
        blocks.append(b.context(b.plain(note, 1500)))
    return blocks


def changed(draft: Draft, inputs: dict[str, str]) -> Iterator[tuple[Argument, str]]:
    """Each field that the person changed, with its text. The others keep their very value."""
    for block_id, argument in _by_id(draft, inputs).items():
        text = inputs[block_id]
        if isinstance(text, Picked):
            if (choice := argument.spell((argument.choices or [])[int(text)])) != argument.text:
                yield argument, choice or '""'
        # A box that holds only blanks may come back empty.
        elif _boxed(text) != _boxed(argument.text) and (text or argument.text.strip()):
            yield argument, text


def block_of(draft: Draft, inputs: dict[str, str], field: str | None) -> str | None:
    """The input on which to show an error about an argument, or about a part of one."""
    found = _by_id(draft, inputs).items()
    return next((id for id, argument in found if field in (argument.name, argument.place)), None)


def carried_over(first: Draft, second: Draft, inputs: dict[str, str]) -> bool:
    """Whether numbered fields on the second page hold other arguments' values from the first."""
    pairs = enumerate(zip(first.arguments, second.arguments, strict=False))
    return any(
        was.name != now.name and now.text != was.text == inputs.get(_numbered(index)) != ""
        for index, (was, now) in pairs
    )


def _block_id(draft: Draft, argument: Argument) -> str:
    """Where a new page repeats an id, Slack keeps what was entered, so ids differ by option."""
    about = encode([draft.option.name, argument.name, *argument.within])
    return f"field:{hashlib.sha256(about).hexdigest()[:24]}"


def _numbered(index: int) -> str:
    """The id in a dialog that the first release opened, which may be on someone's screen."""
    return f"argument:{index}"


def _by_id(draft: Draft, inputs: dict[str, str]) -> dict[str, Argument]:
    known = {_block_id(draft, argument): argument for argument in _offered(draft, parts=True)}
    known |= {_numbered(index): argument for index, argument in enumerate(draft.arguments)}
    return {block_id: argument for block_id, argument in known.items() if block_id in inputs}


def _offered(draft: Draft, *, parts: bool) -> Iterator[Argument]:
    """What the action holds or needs comes before all that it could also be given."""
    arguments = sorted(draft.arguments, key=lambda one: one.value is None and not one.required)
    for position, argument in enumerate(arguments):
        found = islice(argument.descendants(), _MAX_SEARCHED if position < _MAX_FIELDS else 0)
        leaves = [one for one in found if not isinstance(one.value, dict | list | None)]
        if not leaves:
            yield argument
        elif _editable(argument):
            yield argument
            lines = (one for one in leaves if isinstance(one.value, str) and "\n" in one.value)
            yield from islice(filter(_editable, lines), _MAX_PARTS if parts else 0)
        else:
            yield from leaves if len(leaves) <= _MAX_PARTS else [argument]


def _editable(argument: Argument) -> bool:
    """A text box would cut a long value, and would hide or lose invisible characters."""
    text = argument.text
    return not argument.masked and len(text) < MAX_TEXT and fits_a_text_box(text)


def _boxed(text: str) -> str:
    """Text as a box holds it."""
    return text.replace("\r\n", "\n")


def _field(draft: Draft, argument: Argument) -> Block:
    return labelled(_block_id(draft, argument), argument.place, _element(argument), argument.hint)


def _element(argument: Argument) -> Block:
    text, is_json = _boxed(argument.text), argument.kind in ("array", "object")
    spelled = [argument.spell(choice) for choice in argument.choices or ()]
    labels = [visible(choice) for choice in spelled[:MAX_CHOICES]]
    # Choices that had to be cut might look alike.
    if 0 < len(spelled) <= MAX_CHOICES and all(b.cost(one) <= _MAX_LABEL for one in labels):
        return menu(labels, spelled.index(argument.text) if argument.text in spelled else None)
    if argument.kind in ("number", "integer") and _NUMBER.fullmatch(text):
        decimal = argument.kind == "number" or "." in text
        element = {"type": "number_input", "is_decimal_allowed": decimal}
    else:
        if isinstance(argument.value, dict | list) and len(text) > _ONE_LINE:
            indented = msgspec.json.format(text)
            text = indented if len(indented) < MAX_TEXT * 0.8 else text  # With room to add to it.
        element = text_box(multiline=is_json or "\n" in text or len(text) > _ONE_LINE)
    return {**element, "initial_value": text} if text else element
