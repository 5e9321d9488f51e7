"""Programs that run other programs, and the variables that can make any program do so."""

import re
from collections.abc import Iterator
from itertools import takewhile

from signoff.policies.shell import tables
from signoff.policies.shell.findings import Findings, Folders, locate
from signoff.policies.shell.programs import GAINS_FLAGS, UNKNOWN_FLAG, listed, strictly
from signoff.policies.shell.words import Computed, Glob, NotUnderstood, Pattern, exact

SHELLS = ("bash", "dash", "sh", "zsh")

Inner = Iterator[tuple[list[str], Folders]]

_HARMLESS = re.compile(r"(LANG|LC_[A-Z]+|TZ|NO_COLOR|COLUMNS)=[\w.+-]*|(GIT_)?PAGER=(cat)?")
_STEERING = re.compile(
    r"^(CD|F)?PATH|^(LD_|DYLD_|BASH|GIT_|SSH_|SUDO_|XDG_|ZDOT|LESS|PS\d|IFS|ENV|HOME|PWD|OLDPWD"
    r"|POSIX|GLOB)|PAGER|EDITOR|VISUAL|BROWSER|SHELL|CONFIG|OPT|COMMAND|ASKPASS",
    re.IGNORECASE,
)
_STATE = frozenset(tables.SHELL_STATE.split())
_LAUNCHERS = frozenset(tables.LAUNCHERS.split())
_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|perl|ruby|php|lua|osascript)[\d.]*")
# By name, an argument that brings a command.
_HANDING_ON = dict.fromkeys(tables.RUNNERS.split(), "exec$") | {
    **dict.fromkeys(set(tables.RUNNERS.split()) - {"bun", "npm", "pnpm", "yarn"}, "(exec|run)$"),
    "install": "--s",
    "npx": "-c|--call",
    "rsync": "-[a-zA-Z]*e|--rs",
    "scp": "-[a-zA-Z]*[SoF]",
    "split": "--f",
    "tar": "(-|(?=[a-zA-Z]*$))[a-zA-Z]*[IF]|--(to-c|use|checkpoint-|rsh|rmt|inf|new-)",
    "zip": "-TT|--unzip",
}


def assign(word: str, found: Findings) -> None:
    if _HARMLESS.fullmatch(word):
        return
    if (
        isinstance(word, Computed)
        or re.search("[$`]", word)
        or _STEERING.search(word.split("=")[0])
    ):
        raise NotUnderstood("it sets a variable that can change what runs")
    found.read_only = False


def refuse_hidden(name: str, args: list[str]) -> None:
    """Raises NotUnderstood if the text holds code or a command that cannot be followed."""
    if name in _STATE:
        raise NotUnderstood("it runs text, or changes what later words mean")
    hands_on = name in _HANDING_ON and any(
        isinstance(word, Glob) or re.match(_HANDING_ON[name], word) for word in args
    )
    if hands_on or name in _LAUNCHERS:
        raise NotUnderstood("it hands a command to a program that is not followed")
    if _INTERPRETER.fullmatch(name):
        # Only a script's or a module's name shows that the code is not in the text or piped in.
        first = next((word for word in args if not re.fullmatch("-[uBOw]+", word)), "-")
        own = {"py": "-m|", "no": "-v$|--test$|"}.get(name[:2], "")
        if not re.match(rf"{own}--version$|-V$|(?!-|/dev/|/proc/)", exact(first)):
            raise NotUnderstood("it holds code in another language")


def script_of(args: list[str]) -> str:
    front = list(takewhile(lambda word: word.startswith("-") or word == "pipefail", args))
    known = re.fullmatch(
        r"((-[celux]+|-[celux]*o pipefail|--login|--norc|--noprofile) )*", " ".join([*front, ""])
    )
    if not (known and args[len(front) :] and any(re.match("-[a-z]*c", word) for word in front)):
        raise NotUnderstood("it gives a shell a script that is not in the text")
    if (script := exact(args[len(front)])).startswith("+"):
        raise NotUnderstood(UNKNOWN_FLAG)
    return script


def unwrap(name: str, args: list[str], found: Findings, here: Folders) -> Inner:
    """Each command that it runs, and where."""
    if name == "find":
        yield from _find(args, found, here)
        return
    allowed, skipped = tables.WRAPPERS[name]
    given = strictly(args, allowed, in_front=True)
    found.read_only &= name in tables.READ_ONLY_WRAPPERS.split()
    for path in given.of("r"):
        found.add("reads", path, here)
    for path in given.of("w"):
        found.add("writes", path, here)
    for folder in given.of("d")[-1:]:
        here = locate(folder, here)
    words = given.operands[skipped:]
    while name in ("env", "sudo", "time") and words and "=" in words[0]:
        assign(exact(words.pop(0)), found)
        found.read_only &= name != "time"  # Where that is no keyword, it runs the word.
    if name == "command" and given.has("-v -V"):
        return
    if name == "xargs":
        words, marks = words or ["echo"], given.of("e")
        words = [Computed(word) if any(mark in word for mark in marks) else word for word in words]
        if not marks or given.has("-L -n --max-args"):  # Those can cancel -I.
            words.append(Computed("…"))
    if words:
        yield words, here
    else:  # Such as `env`, which prints the environment.
        found.read_only = False


def _find(args: list[str], found: Findings, here: Folders) -> Inner:
    if any(isinstance(word, Glob) for word in args):
        raise NotUnderstood(GAINS_FLAGS)
    args = args[len(list(takewhile(lambda word: word in ("-H", "-L", "-P"), args))) :]
    starts = list(takewhile(lambda word: not re.match(r"-|[!(]$", word), args))
    rest = map(exact, args[len(starts) :])
    for start in starts or ["."]:
        found.add("reads", listed(start), here)
    for word in rest:
        if word in tables.FIND_TESTS.split():
            next(rest, None)
        elif word == "-delete":
            found.lose("a search decides which files it deletes", "writes")
        elif word in ("-fprint", "-fprint0", "-fls", "-fprintf"):
            found.add("writes", next(rest, ""), here)
            if word == "-fprintf":
                next(rest, None)
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            found.read_only &= word.startswith("-exec")
            words: list[str] = []
            for one in rest:
                if one == ";" or (one == "+" and words[-1:] == ["{}"] and "exec" in word):
                    break
                words.append(Pattern(one) if "{}" in one else one)
            if not words or any(re.match(r"-.*\{\}", one, re.DOTALL) for one in words):
                raise NotUnderstood(GAINS_FLAGS)
            yield words, () if word.endswith("dir") else here
        elif word not in tables.FIND_FLAGS.split():
            raise NotUnderstood(UNKNOWN_FLAG)
