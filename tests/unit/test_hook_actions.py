"""What a coding agent's payload becomes. The shapes are those that the real agents sent."""

import json
import os

import pytest

from signoff.errors import InvalidRequest
from signoff.integrations.hooks.actions import action_of, edited_input
from signoff.integrations.hooks.agents import AGENTS
from signoff.integrations.hooks.outcomes import outcome_of
from signoff.integrations.hooks.payloads import Payload, parse

PATCH = """*** Begin Patch
*** Add File: new.txt
+hello
*** Update File: a.txt
*** Move to: ../moved.txt
@@ def f():
-two
+2
*** Delete File: src/b.txt
*** End Patch"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    for folder in ("work/src", "home/.ssh"):
        (tmp_path / folder).mkdir(parents=True)
    (work := tmp_path / "work").joinpath("keys").symlink_to(tmp_path / "home/.ssh")
    for name, text in {"a.txt": "one\ntwo\none\n", "src/b.txt": "bee\n"}.items():
        (work / name).write_text(text)
        (work / name).chmod(0o644)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(work)
    return work


def payload(agent, tool, given, **rest):
    data = {"hook_event_name": AGENTS[agent].before[0], "tool_name": tool, "tool_input": given}
    return Payload(AGENTS[agent], data | rest)


def arguments(name, *call, **rest):
    action = action_of(payload(*call, **rest))
    assert action["name"] == name
    return action["arguments"]


@pytest.mark.parametrize(
    ("agent", "tool"),
    [
        ("claude-code", "Bash"),
        ("codex", "Bash"),
        ("gemini", "run_shell_command"),
        ("cursor", "Shell"),
    ],
)
def test_a_shell_call_keeps_whatever_changes_what_runs(agent, tool, work):
    given = {"command": "ls", "description": "Looks", "dir_path": "keys", "is_background": True}
    kept = {"command": "ls", "dir_path": str(work.parent / "home/.ssh"), "is_background": True}

    assert arguments("shell", agent, tool, given) == kept


@pytest.mark.parametrize(
    ("agent", "tool", "given", "paths"),
    [
        ("claude-code", "Read", {"file_path": "keys/id"}, "home/.ssh/id"),
        ("claude-code", "Read", {"file_path": "~/.ssh/id"}, "home/.ssh/id"),
        ("claude-code", "Read", {"file_path": "src/../../x"}, "x"),
        ("claude-code", "Read", {"file_path": "keys/../x"}, "work/x home/x"),
        ("claude-code", "Grep", {"pattern": "../x"}, "work"),
        ("claude-code", "Glob", {"pattern": "src/**/*.py"}, "work"),
        ("claude-code", "Glob", {"pattern": "../home/*", "path": "."}, "work home"),
        ("claude-code", "Glob", {"pattern": "src/**/../../*"}, "work ."),
        ("claude-code", "Glob", {"pattern": "{src,~/.ssh}/*"}, "work home/.ssh"),
        ("claude-code", "Glob", {"pattern": "keys/*"}, "work home/.ssh"),
        ("codex", "view_image", {"path": "~/a.png"}, "work/~/a.png home/a.png"),
        ("gemini", "read_file", {"file_path": "%2eenv"}, "work/.env work/%2eenv"),
        ("gemini", "read_file", {"file_path": "@.env"}, "work/.env work/@.env"),
        ("gemini", "list_directory", {"dir_path": "src"}, "work/src"),
        ("gemini", "grep_search", {"pattern": "y"}, "work"),
        ("gemini", "read_many_files", {"include": [".env", "src/*"]}, "work/.env work/src"),
        ("cursor", "Read", {"path": "a.txt"}, "work/a.txt"),
    ],
)
def test_a_read_names_all_that_it_can_reach(agent, tool, given, paths, tmp_path):
    found = arguments("read", agent, tool, given)

    assert found["paths"] == [str(tmp_path / path) for path in paths.split()]
    assert found.get("pattern") == given.get("pattern")


@pytest.mark.parametrize(
    ("agent", "tool", "given", "rest"),
    [
        ("claude-code", "mcp__my_db__read", {"a": 1}, {}),
        (
            "gemini",
            "mcp_my_db_read",
            {"a": 1},
            {"mcp_context": {"server_name": "my_db", "tool_name": "read"}},
        ),
        (
            "cursor",
            "read",
            '{"a": 1}',
            {"hook_event_name": "beforeMCPExecution", "mcp_server_name": "my_db"},
        ),
    ],
)
def test_an_mcp_tool_has_one_name_in_every_agent(agent, tool, given, rest):
    assert arguments("mcp__my_db__read", agent, tool, given, **rest) == {"a": 1}


def test_cursors_empty_folder_is_its_workspace(work):
    rest = {"cwd": "", "workspace_roots": [str(work / "src")]}
    found = arguments("read", "cursor", "Grep", {"pattern": "x"}, **rest)

    assert found["paths"] == [str(work / "src")]


ONE = {"old_string": "one", "new_string": "1"}


@pytest.mark.parametrize(
    ("tool", "given", "hunk"),
    [
        ("Write", {"content": "one\r\n"}, "@@ -1,3 +1 @@\n-one\n-two\n-one\n+one\r\n"),
        ("Edit", ONE, "@@ -1,3 +1,3 @@\n-one\n+1\n two\n one\n"),
        ("replace", {**ONE, "allow_multiple": True}, "-one\n+1\n two\n-one\n+1\n"),
        ("MultiEdit", {"edits": [ONE, ONE]}, "-one\n+1\n two\n-one\n+1\n"),
        ("Edit", {**ONE, "old_string": "“one”"}, "the place that matches\n-“one”\n+1\n"),
        ("Delete", {}, "+++ /dev/null\n@@ -1,3 +0,0 @@\n-one\n-two\n-one\n"),
        ("Write", {"streamed": "x"}, '+  "streamed": "x"\n+}\n'),
    ],
)
def test_a_change_is_a_diff(tool, given, hunk, work):
    found = arguments("write", "cursor", tool, {"file_path": "a.txt", **given})

    assert found["paths"] == [str(work / "a.txt")]
    assert found["diff"].startswith(f"--- {work}/a.txt\n+++ ")
    assert found["diff"].endswith(hunk)


def test_a_notebooks_cell_is_a_diff(work):
    (work / "n.ipynb").write_text(json.dumps({"cells": [{"id": "c", "source": ["x = 1"]}]}))
    (work / "n.ipynb").chmod(0o644)
    given = {"notebook_path": "n.ipynb", "cell_id": "c", "new_source": "x = 2"}

    diff = arguments("write", "claude-code", "NotebookEdit", given)["diff"]

    assert diff.endswith("replace: cell c\n-x = 1\n+x = 2\n")


def test_the_file_that_gemini_would_go_and_find_is_judged(work):
    given = {"file_path": "b.txt", "old_string": "bee", "new_string": "wasp"}

    assert str(work / "src/b.txt") in arguments("write", "gemini", "replace", given)["paths"]


@pytest.mark.parametrize(
    ("name", "content", "mode", "why"),
    [
        ("fifo", None, 0o644, "not a regular file"),
        ("huge", b"hunter2\n" * 40_000, 0o644, "320,000 bytes"),
        ("binary", b"hunter2\0", 0o644, "binary"),
        (".env.local", b"hunter2", 0o644, "secrets"),
        ("private", b"hunter2", 0o600, "secrets"),
        ("keys/other", b"hunter2", 0o644, "outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_diff_says_that_a_file_is_lost_without_quoting_it(name, content, mode, why, work):
    os.mkfifo(work / name) if content is None else (work / name).write_bytes(content)
    (work / name).chmod(mode)

    diff = arguments("write", "claude-code", "Write", {"file_path": name, "content": "new"})["diff"]

    assert "hunter2" not in diff
    assert why in diff.partition("all that it holds now is lost")[2]
    assert diff.endswith("\n+new\n")


@pytest.mark.parametrize(
    ("tool", "command"),
    [
        ("apply_patch", PATCH),
        ("apply_patch", PATCH.replace("\n", "\r\n")),
        ("apply_patch", PATCH.replace("*** Update", "  *** Update")),
        ("Bash", f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"),
        ("Bash", f"cd 'src/..' && applypatch <<EOF\n{PATCH}\nEOF"),
        ("Bash", f"bash -lc \"apply_patch '{PATCH}'\""),
    ],
    ids=["plain", "CRLF", "indented", "here-document", "cd", "wrapped"],
)
def test_a_patch_is_judged_by_every_file_that_it_touches(tool, command, work):
    found = arguments("write", "codex", tool, {"command": command})

    touched = ("work/new.txt", "work/a.txt", "moved.txt", "work/src/b.txt")
    assert found["paths"] == [str(work.parent / path) for path in touched]
    assert found["diff"] == (
        f"--- /dev/null\n+++ {work}/new.txt\n@@ -0,0 +1 @@\n+hello\n"
        f"--- {work}/a.txt\n+++ {work.parent}/moved.txt\n@@ -1,1 +1,1 @@ def f():\n-two\n+2\n"
        f"--- {work}/src/b.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-bee\n"
    )


def test_a_space_before_a_patchs_path_is_part_of_it(work):
    patch = "*** Begin Patch\n*** Add File:  /x\n+hello\n*** End Patch"

    found = arguments("write", "codex", "apply_patch", {"command": patch})

    assert found["paths"] == [f"{work}/ /x", "/x"]


@pytest.mark.parametrize("change", [{"command": f"apply_patch '{PATCH}'"}, {"workdir": "keys"}])
def test_an_edit_that_rules_did_not_see_for_what_it_is_is_not_applied(change):
    call = payload("codex", "Bash", {"command": "ls", "workdir": "src"})
    asked = action_of(call)

    assert edited_input(call, asked, asked | {"arguments": asked["arguments"] | change}) is None


@pytest.mark.parametrize(
    ("tool", "given", "cause"),
    [
        ("Bash", {"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF\ntouch x"}, "send it alone"),
        ("Bash", {"command": f"apply_patch <<'E'\n{PATCH}\nE\ntouch x\nE"}, "send it alone"),
        ("Bash", {"command": f"apply_patch <<E\n{PATCH.replace('hello', '$(id)')}\nE"}, "alone"),
        ("Bash", {"command": f"apply_patch <<'id'\r\n<<x\n{PATCH}\nid\r\nid"}, "send it alone"),
        ("Bash", {"command": f"cd keys/.. && apply_patch '{PATCH}'"}, "two ways"),
        ("Bash", {"command": "ls", "workdir": "keys/.."}, "two ways"),
        ("apply_patch", {"command": PATCH.replace("Delete File", "Copy File")}, "line 9"),
        ("apply_patch", {"command": "*** Begin Patch\n*** End Patch"}, "names no file"),
        ("Bash", {"command": ["ls"]}, "command must be text"),
        ("Bash", "ls", "tool_input must be an object"),
        ("Read", {}, "names no file"),
        ("read", {"paths": ["relative"]}, "names no file"),
        ("Read", {"file_path": "a\0"}, "NUL"),
        ("Write", {"file_path": "a"}, "what to write"),
        ("Write", {"file_path": "a", "content": 5}, "content must be text"),
    ],
)
def test_a_call_that_cannot_be_understood_is_refused(tool, given, cause):
    with pytest.raises(InvalidRequest, match=cause):
        action_of(payload("codex", tool, given))


@pytest.mark.parametrize(
    "data", [b"[]", b'{"a":1,"a":2}', b'{"a":NaN}', b"\xff{", b"[" * 10**5], ids=len
)
def test_a_payload_that_is_no_plain_object_is_refused(data):
    with pytest.raises(InvalidRequest, match="the hook's payload"):
        parse(data)


def said(text):
    content = f"<untrusted_context>\n{text}\nProcess Group PGID: 7\n</untrusted_context>"
    return {"tool_response": {"llmContent": content}}


@pytest.mark.parametrize(
    ("agent", "action", "rest", "outcome"),
    [
        ("claude-code", "shell", {"tool_response": {"stdout": "Exit Code: 1"}}, "succeeded"),
        (
            "claude-code",
            "shell",
            {"tool_response": {"backgroundTaskId": "b4"}},
            "succeeded, background",
        ),
        ("claude-code", "shell", {"hook_event_name": "PostToolUseFailure"}, "failed"),
        ("claude-code", "shell", {"is_interrupt": True}, "unknown"),
        ("codex", "shell", {"tool_response": "Exit code: 0\n"}, "succeeded, no exit code"),
        ("codex", "shell", {}, "succeeded, no exit code"),
        ("codex", "shell", {"tool_response": "Process exited with code 3\n"}, "failed"),
        ("codex", "shell", {"tool_response": {"exit_code": 3}}, "failed"),
        ("codex", "mcp__a__b", {"tool_response": "Done."}, "succeeded"),
        ("codex", "write", {"tool_response": "Exit code: 0\nOutput:\nSuccess."}, "succeeded"),
        ("codex", "write", {"tool_response": "Exit code: 1\n"}, "failed"),
        ("codex", "mcp__a__b", {"tool_response": {"content": [], "isError": True}}, "failed"),
        ("gemini", "shell", said("Output: (empty)"), "succeeded"),
        ("gemini", "shell", said("Output: hi\nExit Code: 3"), "failed"),
        ("gemini", "shell", said("Command was cancelled by user"), "unknown"),
        ("gemini", "shell", said("Command moved to background"), "succeeded, background"),
        ("gemini", "read", {"tool_response": {"error": {"type": "file_not_found"}}}, "failed"),
        ("cursor", "shell", {"tool_output": '{"exitCode": 2}'}, "failed"),
    ],
)
def test_an_outcome_is_only_what_the_agent_reports(agent, action, rest, outcome):
    after = {"hook_event_name": AGENTS[agent].after[0], **rest}
    tool = "apply_patch" if action == "write" else "Bash"

    found = outcome_of(payload(agent, tool, {}, **after), action)

    caveats = [word for word in ("background", "no exit code") if found and word in found.caveat]
    ending = "unknown" if found is None else "failed" if found.failure else "succeeded"
    assert ", ".join([ending, *caveats]) == outcome
