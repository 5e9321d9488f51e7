"""Which files a program reads and writes, given its arguments."""

import posixpath
import re

from signoff.policies.shell import flags, scripts, tables
from signoff.policies.shell.findings import Findings, Folders, Use, locate
from signoff.policies.shell.flags import Arguments, UnknownFlag
from signoff.policies.shell.words import Computed, Glob, Home, NotUnderstood, Pattern, exact

UNKNOWN_FLAG = "it has a flag that is not known"
GAINS_FLAGS = "a glob or another command may give it flags"
_PATCHES = "a patch decides which files it changes"
# A message of several words, or a web address. Each is matched with the word before it.
_NO_PATH = re.compile(
    r"(-a?m|--(message|title|body))\0\S*\s|[^\0]*\0(--(message|title|body)=\S*\s|https?://(?!.*\.\.))"
)


def examine(name: str, args: list[str], found: Findings, here: Folders) -> None:
    if name in ("echo", "true", "false", ":", "exit"):
        return
    if name in ("printf", "test", "[", "set", "wait"):
        _check_builtin(name, args)
    elif name == "git":
        _git(args, found, here)
    elif name in tables.POTENT:
        kind, allowed = tables.POTENT[name]
        given = strictly(_as_gnu(args) if name == "sed" else args, allowed, in_front=kind == "awk")
        _use(kind, given, found, here, name)
    elif name in tables.PLAIN:
        kind, allowed = tables.PLAIN[name]
        if name in tables.SWAYED.split() and flags.might_gain_flags(args):
            found.lose(GAINS_FLAGS, "reads", "writes")
        try:
            if name == "xxd" and any(re.match(r"-.\D", word) for word in args):
                raise UnknownFlag  # Its `-ps` is one flag.
            _use(kind, flags.read(args, allowed, in_front=name == "xxd"), found, here, name)
        except UnknownFlag:
            found.lose(UNKNOWN_FLAG, "reads", "writes")
    else:
        if name in ("patch", "apply_patch", "applypatch"):
            found.lose(_PATCHES, "writes")
        unmodelled(args, found, here)


def unmodelled(args: list[str], found: Findings, here: Folders) -> None:
    """It may read or write whatever an argument could name, as in `f`, `-of`, `--out=f` or `@f`."""
    found.read_only = False
    for before, word in zip(["", *args], args, strict=False):
        if type(word) is str and _NO_PATH.match(f"{before}\0{word}"):
            continue
        whole = word if isinstance(word, Pattern) or not word.startswith("-") else ""
        attached = word[2:] if re.match(r"-\w.*[./]", word) else ""
        for path in (whole, attached, word.partition("=")[2], word.partition("@")[2]):
            if path:
                found.add("reads", path, here)
                found.add("writes", path, here)


def strictly(args: list[str], allowed: str, *, in_front: bool = False) -> Arguments:
    """For a program that some flag would make run another."""
    try:
        given = flags.read(args, allowed, in_front=in_front)
    except UnknownFlag:
        raise NotUnderstood(UNKNOWN_FLAG) from None
    if in_front:
        for word in args[: len(args) - len(given.operands) + 1]:
            exact(word)
        for _, value in given.values:
            exact(value)
    elif flags.might_gain_flags(args):
        raise NotUnderstood(GAINS_FLAGS)
    return given


def _check_builtin(name: str, args: list[str]) -> None:
    """Bash runs what is in `a[$(…)]` wherever it expects a variable's name."""
    text = " ".join(map(exact, args[:1] if name == "printf" else args))
    risky = {
        "printf": r"^-|%[^a-zA-Z%]*[hjlLtz]*n",
        "set": r"^(?!(?:(?:[-+][eux]+|[-+][eux]*o (?:pipefail|errexit|nounset))(?: |\Z))+\Z)",
        "wait": r"-",
    }.get(name, r"(^| )-[vR]( |$)")
    if re.search(risky, text) or any("[" in word and re.search("[$`]", word) for word in args):
        raise NotUnderstood("it may set a variable or change how the shell works")


def _as_gnu(args: list[str]) -> list[str]:
    """BSD's sed takes the suffix of `-i` as a word of its own."""
    return [
        word for pair, word in zip(["", *args], args, strict=False) if (pair, word) != ("-i", "")
    ]


def _use(kind: str, given: Arguments, found: Findings, here: Folders, name: str) -> None:
    files = given.operands
    reads, writes = given.of("rf"), given.of("w")
    if kind in ("search", "sed", "awk", "jq"):
        texts = given.of("e")
        if not (given.of("ef") or given.has("--files")):
            texts, files = files[:1], files[1:]
        reads += [text for text in texts if isinstance(text, Pattern)]  # Its other matches.
        for use, path in _in_script(kind, texts):
            (reads if use == "reads" else writes).append(path)
    if kind == "search":
        recursive = name in ("rg", "git") or given.has("-r -R --recursive")
        reads += files or ["."] * recursive
        reads += [wanted for wanted in given.of("g") if not wanted.startswith("!")]
    elif kind == "names":
        reads += map(listed, files or ["."])
    elif kind == "format":
        if not all(word.startswith("+") and name == "date" for word in files):
            found.read_only = False
    elif kind in ("writes", "mode"):
        writes += _but_first(files) if kind == "mode" else files
        found.read_only &= name == "tee"
    elif kind == "in-out":
        reads += files[:1]
        writes += _but_first(files)
    elif kind in ("copy", "move"):
        sources, targets = _copied(given, name)
        reads += sources
        writes += targets + sources * (kind == "move")
        found.read_only = False
    elif kind == "dd":
        unknown = [word for word in files if isinstance(word, Pattern)]
        reads += unknown + [word[3:] for word in files if word.startswith("if=")]
        writes += unknown + [word[3:] for word in files if word.startswith("of=")]
        found.read_only = False
    elif kind != "text":
        reads += files
    if kind == "sed" and given.has("-i --in-place"):
        if any(re.search("[*/]", suffix) for suffix in given.of("?")):
            found.lose("it keeps a copy under another name", "writes")
        writes += files + [path + suffix for path in files for suffix in given.of("?")[-1:]]
        found.read_only = False
    for path in reads:
        if path != "-":
            found.add("reads", path, here)
    for path in writes:
        found.add("writes", path, here)


def _but_first(words: list[str]) -> list[str]:
    return [word for i, word in enumerate(words) if i or isinstance(word, Pattern)]


def _in_script(kind: str, texts: list[str]) -> list[tuple[Use, str]]:
    if kind == "sed":  # Each alone, since seds differ on whether text runs on into the next.
        return [file for text in texts for file in scripts.files_of_sed(exact(text))]
    if kind != "search":
        for text in texts:
            (scripts.check_awk if kind == "awk" else scripts.check_jq)(exact(text))
    return []


def listed(path: str) -> str:
    """Where only names are read, a glob reads the folder that it starts in."""
    if not isinstance(path, Pattern) or isinstance(path, Computed) or ".." in path or "{}" in path:
        return path
    folder = posixpath.dirname(re.split(r"[*?\[]", path)[0]) or "."
    return Home(folder) if folder.startswith("~") else folder


def _copied(given: Arguments, name: str) -> tuple[list[str], list[str]]:
    """The sources, and what is written whether or not the target is a folder."""
    sources, targets = given.operands, given.of("d")[-1:]
    if not targets:
        lone = name == "ln" and len(sources) == 1
        sources, targets = (sources, ["."]) if lone else (sources[:-1], sources[-1:])
    inside = [
        source
        if isinstance(source, Pattern)
        else type(target)(posixpath.join(target, posixpath.basename(source.rstrip("/"))))
        for target in targets
        for source in sources
    ]
    return sources, targets + inside


def _git(args: list[str], found: Findings, here: Folders) -> None:
    front = strictly(args, tables.GIT_FRONT, in_front=True)
    if len(front.values) > 1:
        raise NotUnderstood("it changes folder too often to follow")
    for folder in front.of("d"):
        here = locate(folder, here)
    if not (words := front.operands):
        return
    size = 2 if " ".join(words[:2]) in tables.GIT else 1
    subcommand, args = " ".join(words[:size]), words[size:]
    changes = subcommand in tables.GIT_CHANGES.split()
    if subcommand in tables.GIT:
        kind, allowed = tables.GIT[subcommand]
        try:
            given = strictly(args, allowed)
            # Git parses some arguments twice, and may then take these for flags. %G runs gpg.
            for word in given.operands + [value for _, value in given.values]:
                if re.search("^--|%[-+ ]?G", word) or isinstance(word, Glob):
                    raise NotUnderstood(UNKNOWN_FLAG)
        except NotUnderstood:
            if not changes:
                raise
        else:
            if kind != "list" or not given.operands or given.has("-l --list"):
                _git_reads(kind, given, found, here)
                return
    if not changes or flags.might_gain_flags(args) or _git_runs(subcommand, args):
        raise NotUnderstood("git may run another command")
    if subcommand in ("am", "apply"):
        found.lose(_PATCHES, "writes")
    unmodelled([".", *args], found, here)


def _git_runs(subcommand: str, args: list[str]) -> bool:
    """By --exec, --upload-pack, --receive-pack, --config or --template, however they are spelt."""
    letters = {"rebase": "x", "clone": "uc"}.get(subcommand, "\0")
    return any(
        re.match(rf"--(ex($|=|e)|upl|rece|conf?($|=|i)|te)|-[a-zA-Z]*[{letters}]|ext::", word)
        for word in args
    )


def _git_reads(kind: str, given: Arguments, found: Findings, here: Folders) -> None:
    """An operand may be a revision, a path, both as in `HEAD:a`, or a pattern that git expands."""
    if kind in ("text", "list"):
        return
    _use(kind, given, found, here, "git")
    found.add("reads", ".", here)
    skipped = kind == "search" and not given.of("ef")
    for word in given.operands[skipped:] + given.of("r"):
        if re.search(r"[*?\[\\]|^:\(", word):
            found.lose("a glob or another command decides which files it uses", "reads")
        for colon in list(re.finditer(":/?", word))[:8]:
            found.add("reads", word[colon.end() :], (*here, ""))
