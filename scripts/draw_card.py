"""Redraws docs/card.png from the blocks that Signoff really sends. It needs Chromium on PATH."""

import os
import re
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from signoff import Action, Option, Policy, Request
from signoff.channels.slack.card import Surroundings, draw, lay_out
from signoff.machine import answers, steps
from signoff.policies.people import Person

STYLE = """
body { font: 15px/1.45 Lato, Helvetica, Arial, sans-serif; color: #1d1c1d; margin: 18px 22px }
h1 { font-size: 19px; margin: 6px 0 } p { margin: 2px 0 8px; white-space: pre-wrap }
.context { font-size: 13px; color: #616061; margin: 4px 0 } .context > span { margin-right: 12px }
a { color: #1264a3 }
code { font-size: 12px; color: #c01343; background: #f6f6f6; border: 1px solid #ddd; padding: 1px }
button { font: bold 13px Lato, Arial, sans-serif; padding: 6px 12px; margin: 8px 8px 8px 0;
         background: #fff; border: 1px solid #bbb; border-radius: 4px }
.primary { background: #007a5a; color: #fff } .danger { background: #e01e5a; color: #fff }
footer { border-top: 1px solid #ddd; margin-top: 10px; padding-top: 6px; font-size: 12px }
"""


def example_blocks() -> list[dict]:
    now = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
    policy = Policy(
        roles={"finance": ["approver-1", "approver-2"]},
        rules=[
            {
                "name": "large",
                "when": "action.arguments.amount > 100",
                "tier": 3,
                "description": "A refund of over 100 euros needs two people from finance.",
            }
        ],
        approval={"role": "finance", "quorum": 2},
    )
    note = "We are sorry that it never arrived.\nThe money is on its way back."
    arguments = {"order": "A-1042", "amount": 640, "note": note, "api_key": "not-shown"}
    refund = Option(
        name="refund",
        description="Pays money back to the card that the order was paid with.",
        parameters={"properties": {"notify_customer": {"type": "boolean", "default": True}}},
    )
    request = Request(
        policy="refunds",
        agent="support-bot",
        goal="The espresso machine in order A-1042 never arrived",
        options=[refund],
        action=Action(name="refund", arguments=arguments),
        reasoning="The carrier has confirmed that the parcel is lost.",
    )
    decision = steps.propose(steps.submit(request, now).decision, policy, now).decision
    decision = steps.approve(decision, policy, now).decision
    edit = Action(name="refund", arguments={**arguments, "amount": 590})
    decision = answers.modify(decision, Person("approver-1", "slack"), now, action=edit).decision
    decision = steps.approve(decision, policy, now).decision
    decision = answers.approve(decision, Person("approver-2", "slack"), now).decision
    return draw(lay_out(decision), around=Surroundings("https://signoff.example", ("U01FINANCE",)))


def text(element: dict) -> str:
    html = element["text"]  # Slack's escapes are HTML's.
    if element["type"] == "mrkdwn":
        html = re.sub(r"<!date[^|]*\|([^>]*)>", r"\1", html)
        html = re.sub(r"<https:[^|]*\|([^>]*)>", r"<a>\1</a>", html)
        html = html.replace("<@U01FINANCE>", "<a>@approver-1</a>")
        html = re.sub(r"`(.*?)`", r"<code>\1</code>", re.sub(r"\*(.*?)\*", r"<b>\1</b>", html))
    return f"<span>{html}</span>"


def render(block: dict) -> str:
    if block["type"] == "actions":
        return "".join(
            f"<button class='{button.get('style')}'>{text(button['text'])}</button>"
            for button in block["elements"]
        )
    if block["type"] == "context":
        return f"<div class=context>{''.join(map(text, block['elements']))}</div>"
    tag = "h1" if block["type"] == "header" else "p"
    return f"<{tag}>{text(block['text'])}</{tag}>"


if __name__ == "__main__":
    label = "<footer>A rendering of the card's real blocks, not a screenshot of Slack.</footer>"
    body = "".join(map(render, example_blocks())) + label
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "card.html")
        page.write_text(f"<!doctype html><meta charset=utf-8><style>{STYLE}</style>{body}")
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += ["--window-size=640,640", "--hide-scrollbars", f"--user-data-dir={folder}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        picture = Path(__file__).parents[1] / "docs" / "card.png"
        subprocess.run(["chromium", *flags, f"--screenshot={picture}", page.as_uri()], check=True)
