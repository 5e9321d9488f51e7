"""Each agent's tools as the same few actions, so that one policy serves them all."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from signoff.errors import InvalidRequest
from signoff.integrations.hooks.agents import CODEX, GEMINI, Json
from signoff.integrations.hooks.paths import ending_in, folder, meanings, reach
from signoff.integrations.hooks.payloads import Payload, optional, required

# In lower case. A tool that is itself named shell, read or write is held to that action's shape.
_SHELLS = {"bash", "shell", "run_shell_command"}
_READS = {"read", "read_file", "notebookread", "view_image"}
_SEARCHES = {
    *("grep", "grep_search", "grep_files", "search_file_content", "read_many_files"),
    *("glob", "ls", "list", "list_dir", "list_directory", "lsp"),
}
_WRITES = {
    *("write", "write_file", "edit", "multiedit", "replace", "strreplace", "delete"),
    *("notebookedit", "editnotebook"),
}
_PATCHES = {"apply_patch", "applypatch"}

_FOLDERS = ("dir_path", "directory", "working_directory", "workdir", "cwd")
_PATHS = (
    *("file_path", "filePath", "absolute_path", "notebook_path", "path", "dir_path"),
    *("target_file", "target_notebook", "target_directory"),
)
_GLOBS = ("glob", "glob_pattern", "include", "include_pattern", "paths")


def action_of(payload: Payload) -> Json:
    tool, given = payload.tool.lower(), payload.tool_input
    if name := payload.mcp_name:
        return {"name": name, "arguments": given}
    if tool in _SHELLS:
        return _shell(payload)
    if tool in _PATCHES:
        return _patch(required(given, "command", str), payload.cwd, payload)
    if tool in _WRITES:
        return _write(payload)
    if tool in _READS or tool in _SEARCHES:
        return _read(payload)
    return {"name": payload.tool, "arguments": given}


def edited_input(payload: Payload, asked: Json, approved: Json) -> Json | None:
    """The tool's input after an approver's edit, or None if the agent cannot be handed one."""
    before, after = asked["arguments"], approved["arguments"]
    if asked["name"] in ("read", "write") or approved["name"] != asked["name"]:
        return None
    # Gemini merges the new input into the old, and Cursor takes none for an MCP tool.
    if payload.event == "beforeMCPExecution" or (payload.agent is GEMINI and {*before} - {*after}):
        return None
    given = {name: v for name, v in payload.tool_input.items() if name not in before} | after
    # Rules judged the edit as it was typed: not as a patch, nor with its folder resolved.
    becomes = action_of(Payload(payload.agent, payload.data | {"tool_input": given}))
    return given if becomes == approved else None


def _shell(payload: Payload) -> Json:
    given = payload.tool_input
    command = required(given, "command", str)
    if payload.agent is CODEX and "*** Begin Patch" in command:
        from signoff.integrations.hooks.patches import in_command

        if found := in_command(command):
            return _patch(found[0], folder(found[1], payload.cwd, CODEX), payload)
    arguments = {name: value for name, value in given.items() if name != "description"}
    for name in _FOLDERS:
        if text := optional(given, name, str):
            arguments[name] = str(folder(text, payload.cwd, payload.agent))
    return {"name": "shell", "arguments": arguments}


def _read(payload: Payload) -> Json:
    tool, given = payload.tool.lower(), payload.tool_input
    paths = _named(payload, needed=tool in _READS) or [payload.cwd]
    reached = [
        path
        for name in (*_GLOBS, "pattern" if tool == "glob" else "")
        for glob in _texts(given, name)
        for base in paths
        for path in reach(glob, base, payload.agent)
    ]
    if tool == "read_many_files":  # Its globs are what it reads, not a filter.
        paths = reached or paths
    else:
        paths += [one for one in reached if not any(map(one.is_relative_to, paths))]
    rest = {name: value for name, value in given.items() if name not in (*_PATHS, "paths")}
    if tool == "read_many_files" and "paths" in given:
        rest["glob"] = given["paths"]
    return {"name": "read", "arguments": {"paths": _listed(paths), **rest}}


def _write(payload: Payload) -> Json:
    from signoff.integrations.hooks.diffs import File, excerpt, header

    tool, given = payload.tool.lower(), payload.tool_input
    paths = _named(payload, needed=True)
    if tool == "replace" and given.get("old_string") and not paths[0].exists():
        paths = ending_in(optional(given, "file_path", str), payload.cwd) + paths
    file = File(paths[0], payload.cwd)
    rest = {name: value for name, value in given.items() if name not in _PATHS}
    contents = [name for name in ("content", "contents") if name in given]
    edits = optional(given, "edits", list) or ([given] if "new_string" in given else [])
    diff = file.deleted() if tool == "delete" else ""
    diff += "".join(file.written(required(given, name, str)) for name in contents)
    if edits:
        diff += file.edited([_edit(one) for one in edits])
    if tool == "notebookedit":
        old, new, remark = _cell(file.text, given)
        diff += header(file.path, file.path) + excerpt(old, new, remark)
    if not diff and not rest:
        raise InvalidRequest("in the hook's payload, tool_input does not say what to write")
    if not diff:
        told = json.dumps(rest, indent=2, ensure_ascii=False)
        diff = header(file.path, file.path) + excerpt("", told, "the tool's input, not the file")
    return {"name": "write", "arguments": {"paths": _listed(paths), "diff": diff}}


def _edit(given: object) -> tuple[str, str, bool]:
    if not isinstance(given, dict):
        raise InvalidRequest("in the hook's payload, each of the edits must be an object")
    many = given.get("replace_all") or given.get("allow_multiple")
    everywhere = bool(many) or given.get("expected_replacements") not in (None, 1)
    return required(given, "old_string", str), required(given, "new_string", str), everywhere


def _cell(notebook: str, given: Json) -> tuple[str, str, str]:
    """A cell's source before and after, and what is done to it."""
    cell, mode = optional(given, "cell_id", str), optional(given, "edit_mode", str) or "replace"
    old, new = "", optional(given, "new_source", str)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        cells = json.loads(notebook)["cells"]
        named = [one for one in cells if one.get("id") == cell]
        old = "".join((named or [cells[int(cell.removeprefix("cell-"))]])[0]["source"])
    remark = f"{mode}: {optional(given, 'cell_type', str)} cell {cell}"
    return "" if mode == "insert" else old, "" if mode == "delete" else new, remark


def _patch(patch: str, base: Path, payload: Payload) -> Json:
    from signoff.integrations.hooks.patches import read

    paths, diff = read(patch, base, payload.cwd)
    return {"name": "write", "arguments": {"paths": _listed(paths), "diff": diff}}


def _named(payload: Payload, *, needed: bool) -> list[Path]:
    texts = filter(None, (optional(payload.tool_input, name, str) for name in _PATHS))
    paths = [path for text in texts for path in meanings(text, payload.cwd, payload.agent)]
    if needed and not paths:
        raise InvalidRequest("in the hook's payload, tool_input names no file")
    return paths


def _texts(given: Json, name: str) -> list[str]:
    value = given.get(name)
    values = value if isinstance(value, list) else [value]
    return [text for one in values if (text := optional({name: one}, name, str))]


def _listed(paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(map(str, paths)))
