"""What an approver reads: in Slack, in `signoff show`, and at the in-process prompt."""

import subprocess
import sys

import pytest

from signoff import Policy
from signoff.channels import words
from signoff.channels.slack import card, digest
from signoff.channels.slack.calls import next_call, shown_in_full
from signoff.channels.slack.posting import Card, Posting
from signoff.channels.view import view_of
from signoff.schemas.decision import Delivery
from signoff.schemas.values import parse
from tests.support.cards import ask, in_process, in_show, in_slack, set_

everywhere = pytest.mark.parametrize("read", [in_slack, in_show, in_process])


def lines(text):
    """Without the labels that `show` has down the left."""
    return [line.removeprefix("Arguments").strip() for line in text.split("\n")]


@everywhere
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_lines_are_shown_as_lines_and_none_passes_for_an_argument(read, ending):
    text = ending.join(["Hi,", "amount: 5", "  Bye"])
    shown = lines(read(ask({"body": text, "mail": [{"cc": "eve", "text": text}], "amount": 900})))
    note = "(3 lines, ending in CRLF)" if ending == "\r\n" else "(3 lines)"
    quoted = ["│ Hi,", "│ amount: 5", "│   Bye"]
    expected = [f"body: {note}", *quoted, 'mail[0].cc: "eve"', f"mail[0].text: {note}", *quoted]
    if read is in_slack:
        expected[4:6] = ["mail:", "• item 1:", "◦ cc: eve", f"◦ text: {note}"]
    start = shown.index(expected[0])
    assert shown[start : start + len(expected) + 1] == [*expected, "amount: 900"]


def test_only_a_line_feed_breaks_a_line_and_mixed_endings_show():
    shown = in_slack(ask({"a": "1\r2\u20283\x0b4\r\n5\n"}))
    assert "│ 1\\r2\\u20283\\x0b4␍\n│ 5\n│ \n" in shown


def test_every_line_in_the_thread_keeps_its_mark_however_it_is_cut():
    text = "\n".join(["amount: 5"] * 900 + ["amount: 5 " * 900, "Hi" + " " * 200 + "amount: 5"])
    shown = in_slack(ask({"body": text}))
    assert "read it in the thread" in shown
    assert {line[:2] for line in shown.split("\n") if "amount" in line} == {"│ ", "┆ "}
    assert "┆ amount: 5" in shown.split("\n")
    marked = [line[2:] for line in shown.split("\n") if line.startswith(("│ ", "┆ "))]
    assert "".join(marked) == text.replace("\n", "")


@pytest.mark.parametrize("first", ["", "Hi\n"])
def test_a_line_that_wraps_in_a_terminal_does_not_start_where_arguments_do(first):
    shown = in_show(ask({"body": first + "日本 amount: 5 " * 40, "n": 1}), width=60).split("\n")
    edge = next(line.index("body:") for line in shown if "body:" in line)
    wrapped = [line[edge] for line in shown if "amount" in line and "body:" not in line]
    assert len(wrapped) > 5
    assert set(wrapped) <= {" ", "│", "┆"}


def test_a_name_with_a_dot_cannot_pass_for_a_part_of_another_argument():
    shown = in_slack(ask({"mail": {"to": "eve", "text": "a\nb"}, "mail.to": "ann"}))
    assert {"◦ to: eve", '"mail.to": ann'} <= set(lines(shown))


def test_facts_of_several_lines_are_lines_too():
    decision = ask({}, snapshot={"facts": {"log": "a\nb"}})
    assert view_of(decision, explained=True).explanation["Facts"] == ["log: (2 lines)\n│ a\n│ b"]


@pytest.mark.parametrize(
    "text",
    [
        "👩\u200d💻 👨🏽\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "你好\u3000世界 葛\U000e0100 iPhoneを買う",
        "می\u200cخواهم",  # noqa: RUF001
        "Привет, IT-отдел: файл.txt",
        "Καλημέρα 10kΩ 5μm café",
    ],
)
def test_ordinary_text_shows_as_itself(text):
    assert words.literal(text) == f'"{text}"'
    assert words.prose(text) == text


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("pay\u200dpal a\u202eb", r"pay\u200dpal a\u202eb"),
        ("👩\u200d\u200d💻", r"👩\u200d\u200d💻"),
        ("😀\ufe0f\ufe0f 1\ufe0f0", "😀\ufe0f" + r"\ufe0f 1\ufe0f0"),
        ("🏴\U000e0068\U000e007f", r"🏴\U000e0068\U000e007f"),
        ("p\u0430ypal.example", r"p\u0430ypal.example"),
        ("g\u03bf\u03bfgle g\u0585v", r"g\u03bf\u03bfgle g\u0585v"),
        ("\u0430\u0441\u0435.com", r"\u0430\u0441\u0435.com"),
        ("\uff50ay \U0001d5c9ay", r"\uff50ay \U0001d5c9ay"),
        ("\u0418\u0432a\u043d", "\u0418\u0432\\u0061\u043d"),
    ],
)
def test_what_would_deceive_is_spelled_out_once(text, spelled):
    assert words.literal(text) == f'"{spelled}"'
    assert words.prose(words.prose(text)) == spelled
    assert f"│ {spelled}" in in_slack(ask({"a": f"\n{text}"}))


@everywhere
def test_numbers_are_in_plain_digits_and_stay_as_they_were_sent(read):
    sent = '{"a":149.90e1,"b":[1E-7,0e-999999999,49.90,"1e3"]}'
    decision = ask(parse(sent))
    listed = ["• 0.0000001", "• 0", "• 49.90", '• "1e3"']
    b = listed if read is in_slack else ['b: [0.0000001,0,49.90,"1e3"]']
    assert {"a: 1499", *b} <= set(lines(read(decision)))
    assert sent in decision.action.to_json()


DEFAULTS = {"properties": {"all": {"default": True}, "n": {"default": 1}, "to": {"default": None}}}


@everywhere
def test_the_defaults_that_will_apply_are_shown_and_marked(read):
    shown = lines(read(ask({"n": 1}, DEFAULTS)))
    assert {"n: 1", "all: true (default)"} <= set(shown)
    assert not any(line.startswith("to:") for line in shown)


@everywhere
def test_a_default_is_marked_at_any_depth(read):
    force = {"properties": {"force": {"type": "boolean", "default": True}}}
    parameters = {"properties": {"files": {"items": force}, "how": {**force, "default": {"n": 1}}}}
    shown = lines(read(ask({"files": [{"force": False}, {"path": "a"}]}, parameters)))
    if read is in_slack:
        first, second = ["◦ force: false"], ["◦ path: a", "◦ force: true (default)"]
        how = ["how: (default)", "◦ n: 1", "◦ force: true"]
        assert "\n".join(["• item 1:", *first, "• item 2:", *second, *how]) in "\n".join(shown)
        return
    start = shown.index('files[0]: {"force":false}')
    assert shown[start + 1 : start + 4] == [
        'files[1].path: "a"',
        "files[1].force: true (default)",
        'how: {"n":1,"force":true} (default)',
    ]


def test_a_digest_has_the_defaults_and_one_line_for_each_decision():
    [_, section, _] = digest.digest([ask({"n": "a\nb"}, DEFAULTS)])
    assert section["text"]["text"].endswith('n: "a\\nb", all: true (default)')


@everywhere
def test_a_secret_default_is_masked(read):
    shown = read(ask({}, {"properties": {"password": {"default": "hunter2-hunter2"}}}))
    assert "password: [masked] (default)" in shown
    assert "hunter2" not in shown


def test_approve_waits_for_a_long_default_to_be_in_the_thread():
    layout = card.lay_out(ask({}, {"properties": {"script": {"default": "x" * 5000}}}))
    assert (layout.moved, layout.complete(0), layout.complete(1)) == (["script"], False, True)


def test_a_thread_that_another_version_laid_out_is_posted_again_before_approve_returns():
    decision = ask({"a": "x" * 5000}).model_copy(update={"delivery": Delivery(state="delivered")})
    posting = Posting(cards=(Card(channel="C1", ts="1", round=1, drawn="0123456789ab", parts=1),))
    assert not shown_in_full(decision, posting)
    calls = []
    while call := next_call(decision, posting):
        calls.append((call.method, "'approve'" in str(call.params)))
        posting = call.done(posting, {})
    assert calls == [("chat.update", False), ("chat.postMessage", False), ("chat.update", True)]
    assert shown_in_full(decision, posting)


@everywhere
def test_the_start_of_what_a_tool_does_is_shown(read):
    option = {"name": "go", "description": "Deletes the customer for good. " + "More. " * 900}
    assert "Deletes the customer for good." in read(ask({}, options=[option]))


@pytest.mark.parametrize("read", [in_slack, in_show, None])
def test_the_risk_and_the_passed_checks_follow_those_that_failed(read):
    under = Policy(
        rules=[{"name": "costly", "when": "true", "risk": {"impact": "high"}}],
        checks={"required_facts": ["order"]},
    )
    decision = ask({}, under=under, rationale={"risk": {"sensitivity": "pii"}})
    shown = read(decision) if read else in_process(decision, under)
    order = ["completeness check failed", "impact high", "pii (as claimed)", "compliance, consis"]
    if read is in_slack:  # It leaves the passed checks to Explain more.
        assert order.pop() not in shown
    assert sorted(order, key=shown.index) == order


def test_a_long_warning_hides_no_other():
    checks = [{"name": name, "require": "false", "message": name * 3000} for name in "ab"]
    shown = in_slack(ask({}, under=Policy(checks={"custom": checks})))
    assert "The b check failed" in shown


def changes(decision):
    return view_of(decision).changes


def test_a_change_is_shown_by_its_path_and_by_its_lines():
    first = ask({"mail": {"to": ["ann"], "text": "a\nx = 1\nb\nc"}})
    second = set_(first, {"mail.to[0]": "eve", "mail.text": "a\n    x = 1\nb\nc\nd"})
    assert changes(second) == [
        'mail.to[0]: "ann" → "eve"',
        "mail.text, line 2:\n│ - x = 1\n│ +     x = 1\nmail.text, line 5:\n│ + d",
    ]


def test_a_change_of_line_endings_alone_is_named():
    assert changes(set_(ask({"a": "1\r\n2"}), {"a": "1\n2"})) == ["a: its line endings, CRLF → LF"]


def test_a_change_is_shown_from_the_default_that_would_have_applied():
    assert changes(set_(ask({}, DEFAULTS), {"all": "false"})) == ["all: true → false"]


def test_the_library_and_the_client_need_no_module_that_windows_lacks():
    program = """
import os, socket, sys
keyboard, tty = os.openpty()
sys.modules.update(dict.fromkeys("termios tty pty fcntl resource pwd grp syslog".split()))
from signoff import *
import signoff.testing
unused = socket.socket()
unused.bind(("127.0.0.1", 0))
address = "%s:%d" % unused.getsockname()
Client(f"http://{address}", token="none"), Client(f"redis://{address}/0")
os.write(keyboard, b"a\\n")
os.read(keyboard, 1)
channel = StdinApprovalChannel(open(tty))
policy = HumanInTheLoopPolicy(FirstAvailablePolicy(), channel, 0.3)
print(policy.decide({"options": [{"name": "go"}]}).status, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "expired\n"
