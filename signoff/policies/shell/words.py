"""A word of a command, as the program will get it. A plain `str` is exactly that."""

import re


class NotUnderstood(Exception):
    """Its message is shown to people and stored, so it quotes nothing from the text."""


class Home(str):
    """It starts with a `~` that the shell will expand."""


class Pattern(str):
    """It stands for any number of paths, none of which looks like a flag."""


class Glob(Pattern):
    """It starts with a wildcard, so a file named `-o` would make it a flag."""


class Computed(Glob):
    """Another command's output, which may be any words at all."""


OUTPUT = "\0"
"""Holds the place of a command substitution, or of `$?`."""
AMBIGUOUS = "shells may read it in different ways"

_PIECE = re.compile(
    r"""'(?P<single>[^'\0]*)'
    | "(?P<double>(?>[^"\\$`] | \\[^\0] | \$(?=["\s|)/,.'] | \\[^\n]))*+)"
    | \\(?P<escaped>[^\n\0])
    | (?P<bare>[^ \t\n'"\\$`;&|<>()]+ | \$\Z)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')


def unquote(written: str) -> str:
    text, bare, at = "", "", 0  # In `bare`, whatever is quoted is an underscore.
    while at < len(written):
        if not (piece := _PIECE.match(written, at)):
            if "$" in written[at:]:
                raise NotUnderstood("it has a variable or another expansion")
            raise NotUnderstood(AMBIGUOUS)
        kind, at = str(piece.lastgroup), piece.end()
        value = _ESCAPE.sub(r"\1", piece[kind]) if kind == "double" else piece[kind]
        text += value
        bare += value if kind == "bare" else "_" * len(value)
    if re.search(r",|\.\.", bare.partition("{")[2].rpartition("}")[0]):
        raise NotUnderstood("it has a brace expansion")
    if re.match(r"~[-+\d]|=[a-zA-Z]", bare):
        raise NotUnderstood("it has a variable or another expansion")
    if OUTPUT in text:
        return Computed(text.replace(OUTPUT, "$(…)"))
    if wildcard := re.search(r"[*?\[]" if "]" in bare else "[*?]", bare):
        start = text[: wildcard.start()]
        if start.startswith("-") and not re.match(r"--[\w-]+=", start):
            return Computed(text)
        return Pattern(text) if start else Glob(text)
    return Home(text) if written.startswith("~") else text


def exact(word: str) -> str:
    """For a word that decides what runs."""
    if isinstance(word, Pattern):
        raise NotUnderstood("a glob or another command's output decides what it runs")
    return word
