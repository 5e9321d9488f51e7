"""Reading requests from a file, and refusing the bad ones."""

import json

import pytest

from signoff import InvalidRequest
from signoff.cli.reading import read_requests
from signoff.schemas.request import MAX_REQUEST_BYTES, admit

FIRST, SECOND = ({"policy": "p", "goal": goal, "action": {"name": "a"}} for goal in ("café", "b"))
ONE, TWO = (json.dumps(request, ensure_ascii=False) for request in (FIRST, SECOND))


def with_amount(text):
    return '{"policy": "p", "action": {"name": "a", "arguments": {"amount": ' + text + "}}}"


BAD = {
    "malformed": ('{"policy": oops}', "malformed JSON at line"),
    "cut short": ('{"policy": "p",', "malformed JSON at line"),
    "two on a line": (ONE + TWO, "Extra data"),
    "not an object": ("5", "must be an object"),
    "wrong type": ('{"policy": "p", "goal": 5, "options": []}', "goal: must be text"),
    "unknown key": ('{"policy": "p", "optoins": []}', "did you mean 'options'"),
    "nothing to choose": ('{"policy": "p"}', "one of options, action_space or action"),
    "repeated key": ('{"policy": "p", "policy": "q"}', "'policy' appears twice"),
    "repeated option": ('{"policy": "p", "options": [{"name": "a"}, {"name": "a"}]}', "duplicate"),
    "NaN": (with_amount("NaN"), "NaN"),
    "infinity": (with_amount("-Infinity"), "Infinity"),
    "huge number": (with_amount("1e999"), "out of range"),
    "deep": (with_amount("[" * 100 + "]" * 100), "64 levels"),
    "bottomless": (with_amount("[" * 100_000), "64 levels"),
    "large": (with_amount('"' + "x" * 3 * MAX_REQUEST_BYTES + '"'), "1,000,000 bytes"),
    "large in bytes": (with_amount('"' + "é" * 600_000 + '"'), "1,000,000 bytes"),
    "not UTF-8": (with_amount('"caf\udce9"'), "save the file as UTF-8"),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Each request in a file with this text, or the message that refuses it."""
    monkeypatch.chdir(tmp_path)

    def outcome(place, data):
        try:
            if isinstance(data, InvalidRequest):
                raise data
            admit(data)
        except InvalidRequest as error:
            return f"{place}: {error}"
        return data

    def read(text, name="requests"):
        path = (tmp_path / name).relative_to(tmp_path)
        path.write_bytes(text.encode(errors="surrogateescape"))
        return [outcome(*entry) for entry in read_requests(path)]

    return read


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text, id="clean"),
        pytest.param(lambda text: "\ufeff" + text, id="byte-order mark"),
        pytest.param(lambda text: (text + "\n").replace("\n", "\r\n"), id="CRLF"),
        pytest.param(lambda text: f"\n{text}\n".replace("\n", " \n\n"), id="blank lines"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, save):
    assert read(save(json.dumps(FIRST, indent=2))) == [FIRST]
    assert read(save(json.dumps([FIRST, SECOND], indent=2))) == [FIRST, SECOND]
    assert read(save(f"{ONE}\n{TWO}")) == [FIRST, SECOND]


@pytest.mark.parametrize(("line", "cause"), BAD.values(), ids=BAD)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_bad_line_is_named_and_no_good_line_is_lost(read, line, cause, position):
    lines = [ONE, TWO]
    lines.insert(position, line)

    found = read("\n".join(lines), "requests.jsonl")

    refusal = found.pop(position)
    assert refusal.startswith(f"requests.jsonl, line {position + 1}: ")
    assert cause in refusal
    assert found == [FIRST, SECOND]


@pytest.mark.parametrize("case", ["malformed", "cut short", "large"])
def test_lines_are_told_without_the_file_name_even_if_the_first_is_bad(read, case):
    refusal, *good = read(f"{BAD[case][0]}\n{ONE}\n{TWO}\n")
    assert refusal.startswith("requests, line 1: ")
    assert good == [FIRST, SECOND]


def test_blank_lines_count_when_a_line_is_named(read):
    assert "at line 4, column 2" in read(f"{ONE}\r\n\r\n\r\n{{oops}}\r\n")[1]


@pytest.mark.parametrize(
    ("text", "line"),
    [(f"[\n{ONE}\n{TWO}\n]", 3), (f'{{"requests": [\n{ONE}\n],}}', 3), ('{\n"a": 1\n"b": 2}', 3)],
)
def test_no_piece_of_a_broken_document_is_taken_for_a_request(read, text, line):
    [refusal] = read(text)
    assert f"malformed JSON at line {line}," in refusal


def test_a_file_of_lines_may_be_larger_than_a_request(read):
    requests = [{**FIRST, "goal": letter * 400_000} for letter in "abcd"]
    assert read("\n".join(map(json.dumps, requests))) == requests


def test_a_list_that_is_too_large_points_to_json_lines(read):
    [refusal] = read(json.dumps([{**FIRST, "goal": "x" * 600_000}] * 2))
    assert "use JSON Lines" in refusal


def test_a_unicode_line_separator_in_text_does_not_end_a_line(read):
    request = {**FIRST, "goal": "a\u2028b\x85c"}
    assert read(json.dumps(request, ensure_ascii=False) + "\n" + TWO) == [request, SECOND]


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", "[]"])
def test_a_file_without_a_request_is_refused(read, text):
    with pytest.raises(InvalidRequest, match="requests is empty"):
        read(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"absent\.json: No such file"):
        list(read_requests(tmp_path / "absent.json"))
