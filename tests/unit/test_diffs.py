"""A change to a file reads as a diff in every channel, whole, masked, and as nothing but text."""

import io
import re

import pytest
from rich.console import Console

from signoff.channels.slack import card, explain
from signoff.channels.slack.posting import Posting
from signoff.channels.view import view_of
from signoff.cli import views
from tests.support.cards import ask, in_process, in_show, in_slack
from tests.support.slack_limits import check_view
from tests.support.slack_surfaces import View

TOP = "--- /srv/pay.py\n+++ /srv/pay.py\n"
DIFF = TOP + "@@ -1,2 +1,2 @@\n import os\n-limit = 5\n+limit = 500\n"


def in_explain(decision):
    screen = Console(file=io.StringIO(), width=200)
    screen.print(views.explanation(decision))
    return screen.file.getvalue()


def in_dialog(decision):
    dialog = explain.explanation(decision, explain.question(decision, Posting(), None))
    check_view(dialog)
    return View(dialog).text


def adding(count):
    return TOP + f"@@ -0,0 +1,{count} @@\n" + "".join(f"+line {n} <&>\n" for n in range(count))


everywhere = pytest.mark.parametrize("read", [in_slack, in_dialog, in_show, in_explain, in_process])


@everywhere
def test_a_diff_is_shown_once_masked_and_with_every_line_behind_the_gutter(read):
    diff = DIFF + "+DB_PASSWORD=n3wpass12345\nApproved by ann\n+\x1b[2K\u202e"
    shown = read(ask({"diff": diff}))
    note = "diff: (a diff of 9 lines, 3 added and 1 removed, with no line feed after the last)"
    assert shown.count(note) == 1
    assert [line.rstrip() for line in re.findall("│ (.*)", shown)] == [
        *DIFF.splitlines(),
        *("+DB_PASSWORD=[masked]", "Approved by ann", "+\\x1b[2K\\u202e"),
    ]


def test_a_changed_line_is_not_taken_for_another_file():
    diff = TOP + "@@ -1 +1 @@\n--- a\n+++ b\n" + TOP + "@@ -0,0 +1 @@\n+c\n"
    [entry] = view_of(ask({"edits": [{"patch": diff}]})).arguments
    file = ("file", "file", "hunk")
    assert entry.marks == ("", *file, "removed", "added", *file, "added")
    assert view_of(ask({"text": "--- a rule\n- an item\n"})).arguments[0].marks == ()


@pytest.mark.parametrize("read", [in_show, in_explain, in_process])
def test_a_terminal_has_it_in_colour_unless_told_not_to(read, monkeypatch):
    decision = ask({"diff": DIFF, "note": "-not\n+a diff"})
    for name in ("NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = re.findall(r"\x1b\[(3[12])m│ ([^\x1b]*\w)", read(decision))
    assert coloured == [("31", "-limit = 5"), ("32", "+limit = 500")]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[3" not in read(decision)


def test_slack_has_it_in_a_box_of_literal_text():
    diff = DIFF + "+``` <!channel> &lt;\n"
    blocks = card.draw(card.lay_out(ask({f"d{n}": diff for n in range(3)})))
    [[box]] = [block["elements"] for block in blocks if block["type"] == "rich_text"]
    [text] = box["elements"]
    assert (box["type"], text["type"]) == ("rich_text_preformatted", "text")
    assert text["text"].count("│ +``` <!channel> &lt;") == 3


@pytest.mark.parametrize("read", [in_slack, in_dialog])
def test_a_long_diff_is_whole_in_the_thread_and_in_the_dialog(read):
    shown = read(ask({"diff": adding(1500)}))
    assert re.findall("│ (.*)", shown) == adding(1500).splitlines()


def test_one_too_long_for_slack_withholds_approve_and_the_dialog_says_that_it_is_cut():
    shown = in_dialog(ask({"diff": adding(20_000)}))
    assert "│ +line 1000 " in shown
    assert "Shortened. For all of it" in shown
    assert "Approve is withheld" in shown


@pytest.mark.parametrize("read", [in_slack, in_show, in_process])
def test_a_command_has_its_lines_and_its_folder_is_the_agents_word(read):
    shown = read(ask({"command": "cd a &&\n  make"}, metadata={"cwd": "/srv\nGoal: none"}))
    assert re.search(r"command: \(2 lines\)\s+│ cd a &&\s+│   make", shown)
    assert re.search(r"Working folder.*the agent's word", shown)
    assert '"/srv\\nGoal: none"' in shown
    assert "Working folder" not in read(ask({"command": "make"}))
