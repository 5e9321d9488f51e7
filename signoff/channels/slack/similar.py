"""A dialog with all the similar requests that wait for one person, however they came.

It is drawn and answered as a burst's card is, from a burst that no request has joined.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from signoff.channels.rows import Row
from signoff.channels.slack import blocks as b
from signoff.channels.slack import burst_card, bursts, dialogs
from signoff.channels.slack.bursts import Burst, Member
from signoff.channels.slack.card import Surroundings
from signoff.channels.slack.replies import NO_DIALOG, Clicker
from signoff.channels.waiting import Waiting
from signoff.errors import SignoffError
from signoff.logs import log
from signoff.machine.routine import singled_out
from signoff.schemas.decision import Decision, Status
from signoff.store.decisions import Store

_ROOM = 100_000  # In half-full sections, this is still under a dialog's 100 blocks.
_ANSWERABLE_FOR = timedelta(hours=1)
_NONE = "None of these requests is waiting for you to answer it along with others."
_TROUBLE = "Signoff could not read these requests. Please try again in a moment."


def show(
    person: Clicker, likeness: str, store: Store, waiting: Waiting, around: Surroundings
) -> None:
    try:
        rows = [row for row in waiting.for_person(person.user) if burst_card.like(row) == likeness]
        blocks = _draw(store, rows, around)
    except SignoffError as error:
        log.warning("similar requests not shown", error=str(error))
        person.tell(_TROUBLE)
        return
    dialog = {**dialogs.modal("Review", blocks), "private_metadata": person.channel or ""}
    if not blocks:
        person.tell(_NONE)
    elif not person.show(dialog):
        person.whisper(NO_DIALOG, [b.sentence(NO_DIALOG)])


def _draw(store: Store, rows: Sequence[Row], around: Surroundings) -> list[b.Block]:
    ids = [row.id for row in rows if burst_card.may_list(row)][: bursts.MOST]
    if not (ids and (decisions := list(_fitting(store, ids)))):
        return []
    members = tuple(Member(id=one.id) for one in decisions)
    burst = Burst.new(bursts.kind_of(decisions[0]) or "", store.now(), _ANSWERABLE_FOR)
    burst = burst.but(members=members)
    store.commit([], [burst.storing()])
    listed = [bursts.Row(at, one.id, bursts.WAITING, one) for at, one in enumerate(decisions)]
    blocks = burst_card.Layout(listed, in_dialog=True).draw(burst, around)
    if rest := len(rows) - len(decisions):
        blocks.append(b.context(b.markup(f"Not shown, and not answered here: {rest:,} more.")))
    return blocks


def _fitting(store: Store, ids: list[str]) -> Iterator[Decision]:
    """Judged as they are now, since the list may be a moment behind."""
    room = _ROOM
    for one in store.readable(ids, archived=False):
        routine = (
            one.status is Status.WAITING and one.round == bursts.ROUND and not singled_out(one)
        )
        if routine and (texts := burst_card.arguments_of(one)) is not None:
            if (room := room - b.cost("\n".join(texts))) < 0:
                return
            yield one
