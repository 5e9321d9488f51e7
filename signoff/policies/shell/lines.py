"""Following a command line: its commands in order, their redirects, and the folder of each."""

import re

from signoff.policies.shell import programs, tables, wrappers
from signoff.policies.shell.findings import Findings, Folders, locate
from signoff.policies.shell.tokens import Token, check_time, tokens
from signoff.policies.shell.words import AMBIGUOUS, OUTPUT, Home, NotUnderstood, exact, unquote

MAX_DEPTH = 8
"""Of wrappers, substitutions and `bash -c` inside each other."""
MAX_FOLDERS = 16

_SEPARATORS = ("\n", ";", "&", "&&", "||", "|", "|&", "(", ")")
_KEYWORDS = ("!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_SYSTEM = ("", "/bin/", "/usr/bin/")


def follow(text: str, found: Findings, start: Folders, depth: int, *, inner: bool = False) -> None:
    """`here` is where the next command of an `&&` chain runs, and `ever` where any other may."""
    here = ever = start
    outer: list[tuple[Folders, Folders]] = []
    command: list[Token] = []
    before, loops = ";", False
    for token in [*tokens(text, found.deadline, substituted=inner), Token("operator", ";")]:
        if not command and token.text in _KEYWORDS:
            before, here = token.text, ever
            loops |= token.text == "do"
            if loops and ever != start:
                raise NotUnderstood("it has both a loop and a change of folder")
        elif token.text not in _SEPARATORS:
            command.append(token)
        elif command or token.text != "\n" or before not in ("&&", "||", "|", "|&"):
            if token.text == "(" and command:
                raise NotUnderstood(AMBIGUOUS)
            if (moved := _simple(command, found, here, depth)) is not None:
                ever = tuple(dict.fromkeys(ever + moved))
                here = moved if before in (";", "\n", "&&", "(") and token.text == "&&" else ever
                if len(ever) > MAX_FOLDERS or not start:
                    raise NotUnderstood("it changes folder too often to follow")
            if token.text == "(":
                outer.append((here, ever))
            elif token.text == ")" and outer:
                here, ever = outer.pop()
            elif token.text not in ("&&", "|", "|&"):
                here = ever
            before, command = token.text, []


def _simple(command: list[Token], found: Findings, here: Folders, depth: int) -> Folders | None:
    """Returns the folder that it moves to, if it is a `cd`."""
    check_time(found.deadline)
    words: list[str] = []
    rest, closed = iter(command), False
    for token in rest:
        if token.kind == "operator":
            _redirect(
                token.text, None if token.text.endswith("&-") else next(rest, None), found, here
            )
            closed |= token.text.startswith("&")
        elif closed:  # To dash, `a &>f b` is two commands.
            raise NotUnderstood(AMBIGUOUS)
        elif not words and _ASSIGNMENT.match(token.text):
            wrappers.assign(unquote(token.text), found)
        else:
            words.append(unquote(token.text))
    moved = None
    if words[:1] == ["cd"]:
        moved = _cd(words[1:], found, here)
    elif words[:1] == ["export"] and all(map(_ASSIGNMENT.match, words[1:])):
        for word in words[1:]:
            wrappers.assign(exact(word), found)
        found.commands.append(("export", words[1:]))
        found.read_only = False
    elif words:
        _run(words, found, here, depth)
    if words[:1] != ["echo"] and any(OUTPUT in token.text for token in command):
        found.read_only = False
    for script in (script for token in command for script in token.scripts):
        follow(script, found, here, _deeper(depth), inner=True)
    return moved


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise NotUnderstood(f"its commands are nested over {MAX_DEPTH} deep")
    return depth + 1


def _redirect(operator: str, target: Token | None, found: Findings, here: Folders) -> None:
    if re.fullmatch(r"[12]?>&-", operator):
        return
    # With other descriptors, /dev/stdout could be made to mean any file.
    known = re.fullmatch(r"[12&]?(>[>|&]?)|0?(<|<<[-<]?)", operator)
    if not (known and target and target.kind == "word"):
        raise NotUnderstood("it has an unusual redirect")
    path = unquote(target.text)
    if known[1] == ">&" and path in ("1", "2"):
        return
    if known[1] == ">&" or path.startswith("!"):
        raise NotUnderstood("it has an unusual redirect")
    if known[1] or known[2] == "<":
        found.read_only &= OUTPUT not in target.text  # It could be /dev/tcp.
        found.add("writes" if known[1] else "reads", path, here)


def _cd(args: list[str], found: Findings, here: Folders) -> Folders:
    if len(args) > 1 or (args and args[0].startswith(("-", "+"))):
        raise NotUnderstood("it changes to a folder that it does not name")
    found.commands.append(("cd", args))
    return locate(exact(args[0]) if args else Home("~"), here)


def _run(words: list[str], found: Findings, here: Folders, depth: int) -> None:
    path, *args = words
    written = exact(path).rpartition("/")[2]
    if not re.fullmatch(r"(?!-)[\w.+@:=,-]+|\[", written, re.ASCII):
        raise NotUnderstood("a program's name is not plain text")
    name = written.lower()  # On macOS, `RM` runs rm.
    found.commands += [(one, args) for one in dict.fromkeys([written, name])]
    if path.removesuffix(name) not in _SYSTEM:
        programs.unmodelled(args, found, here)
    if args and f"{name} {args[0]}" in tables.WRAPPERS:
        name, args = f"{name} {args[0]}", args[1:]
    wrappers.refuse_hidden(name, args)
    if name in wrappers.SHELLS:
        follow(wrappers.script_of(args), found, here, _deeper(depth))
    elif name == "find" or name in tables.WRAPPERS:
        for inner, folders in wrappers.unwrap(name, args, found, here):
            _run(inner, found, folders, _deeper(depth))
    else:
        programs.examine(name, args, found, here)
