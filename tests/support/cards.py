"""A waiting decision as each channel shows it, and its Modify dialog, with no process between."""

import io

from rich.console import Console

from signoff import Policy, StdinApprovalChannel
from signoff.channels.editing import Draft, edit
from signoff.channels.slack import card, dialogs
from signoff.channels.slack.modifying import KeepOpen, modify
from signoff.cli import views
from signoff.inline.driver import drive
from signoff.machine import steps
from signoff.policies.people import Person
from signoff.schemas.request import admit
from tests.support.deciding import NOW, decide
from tests.support.slack_limits import check_message, check_view
from tests.support.slack_surfaces import Message, View
from tests.support.slack_user import fill_in

ANN = Person("ann", "terminal")
POLICY = Policy(roles={"finance": ["ann"]}, approval={"channel": "C1", "role": "finance"})


def ask(arguments, parameters=None, under=POLICY, **request):
    if parameters is not None:
        request["options"] = [{"name": "go", "parameters": parameters}]
    return decide(under, action={"name": "go", "arguments": arguments}, **request)


def in_slack(decision):
    """The card, and then its thread."""
    layout = card.lay_out(decision)
    messages = [card.draw(layout, len(layout.parts)), *layout.parts]
    for blocks in messages:
        check_message("text", blocks)
    return "\n".join(Message("C1", "1", blocks, "").text for blocks in messages)


def in_show(decision, width=200):
    screen = Console(file=io.StringIO(), width=width, markup=False, emoji=False)
    screen.print(views.detail(decision))
    return screen.file.getvalue()


def in_process(decision, under=POLICY):
    screen = io.StringIO()
    channel = StdinApprovalChannel(io.StringIO(), screen, name="ann")
    drive(admit(decision.request), under, channel=channel)
    return screen.getvalue()


def dialog(decision):
    view = dialogs.modify(decision, Draft.of(decision))
    check_view(view)
    return View(view)


def submit(decision, values, view=None, chosen=None):
    """The next round, or what keeps the dialog open."""
    state = fill_in(view or dialog(decision), values)
    inputs = dialogs.entered({"state": {"values": state}})
    try:
        done = modify(decision, ANN, NOW, inputs=inputs, chosen=chosen)
    except KeepOpen as reply:
        return reply.response
    return steps.approve(done.decision, POLICY, NOW).decision


def set_(decision, typed):
    """As `signoff modify --set` does."""
    done = edit(decision, ANN, NOW, to=None, typed=typed)
    return steps.approve(done.decision, POLICY, NOW).decision
