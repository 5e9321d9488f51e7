"""Finds comments and quotes where the database would, and leaves sqlglot none that it misreads.

sqlglot is lenient: it skips `/*! … */`, which MySQL runs, and `{# … #}`, which is no SQL at all.
"""

import re

MAX_LENGTH = 100_000
MAX_TOKENS = 5_000
MAX_DEPTH = 20
TOO_DEEP = "it is nested too deeply"


class NotUnderstood(Exception):
    """Its message never quotes the text."""


_PLAIN = r"'(?>[^']|'')*+'"
_ESCAPING = r"'(?>[^'\\]|''|\\.)*+'"
_NAME, _BACKTICKED = r'"(?>[^"]|"")*+"', r"`(?>[^`]|``)*+`"
# Some end a comment at a lone CR, and some let comments nest. Neither is taken.
_TO_END_OF_LINE = r"[^\r\n]*+(?=\r?\n|\Z)"
_BLOCK = r"/\*(?![!+]|[Mm]!)(?>(?!/\*|\*/).)*+\*/"


def _pieces(comment: str, string: str, name: str, signs: str) -> re.Pattern[str]:
    return re.compile(
        rf"""
        (?P<blank>[ \t\r\n]++|{_BLOCK}|(?:{comment}){_TO_END_OF_LINE})
        |(?P<odd_comment>/\*|{comment})
        |(?P<string>{string})
        |(?P<name>{name})
        |(?P<number>(?>(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|\$[0-9]++)(?![\w$]))
        |(?P<word>(?![0-9]|[uU]&)\w[\w$]*+)
        |(?P<sign>[-+*/%<>=!~|&^(),.;:?{signs}])
        |(?P<odd>.)
        """,
        re.VERBOSE | re.DOTALL,
    )


_PIECES = {
    "postgres": _pieces(
        "--",
        rf"[eE]{_ESCAPING}|{_PLAIN}|(?P<tag>\$(?:[A-Za-z_][A-Za-z0-9_]*+)?\$).*?(?P=tag)",
        _NAME,
        r"@\#\[\]",
    ),
    "mysql": _pieces(
        r"--(?=[\x00-\x20\x7f]|\Z)|\#", rf'{_ESCAPING}|"(?>[^"\\]|""|\\.)*+"', _BACKTICKED, ""
    ),
    "sqlite": _pieces("--", _PLAIN, rf"{_NAME}|{_BACKTICKED}|\[[^\]]*+\]", ""),
}
_UNSAFE_IN_A_STRING = re.compile(r"""['"\\]""")
_UNSAFE_IN_A_NAME = re.compile(r"""["`\\\[\]]""")


def split(text: str, dialect: str) -> list[str]:
    """Each statement without its comments, and with no quote or escape inside its strings."""
    if len(text) > MAX_LENGTH:
        raise NotUnderstood(f"it is longer than {MAX_LENGTH:,} characters")
    statements: list[list[str]] = [[]]
    depth, count, last = 0, 0, None
    for found in _PIECES[dialect].finditer(text.removeprefix("\ufeff")):
        kind, piece = found.lastgroup, found[0]
        if kind == "blank":
            statements[-1].append(" ")
            continue
        if kind == "odd_comment":
            raise NotUnderstood("it has a comment that the database may run, or end elsewhere")
        if kind == "odd" or (kind == "name" and _UNSAFE_IN_A_NAME.search(piece[1:-1])):
            raise NotUnderstood("it has an open quote, or a character that is not plain SQL")
        if kind == last == "string":  # PostgreSQL reads the second by the rules of the first.
            raise NotUnderstood("it has one string straight after another")
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        count, last = count + 1, kind
        if depth > MAX_DEPTH:
            raise NotUnderstood(TOO_DEEP)
        if count > MAX_TOKENS:
            raise NotUnderstood(f"it has more than {MAX_TOKENS:,} words and signs")
        if piece == ";":
            statements.append([])
        elif kind == "string":
            statements[-1].append(_harmless(piece, found.groupdict().get("tag")))
        else:  # In MySQL, two hyphens with no space after them are two minus signs.
            statements[-1].append("- " if found.string.startswith("--", found.start()) else piece)
    return [whole for pieces in statements if (whole := "".join(pieces).strip())]


def _harmless(string: str, tag: str | None) -> str:
    content = string[len(tag) : -len(tag)] if tag else string.lstrip("eE")[1:-1]
    if "\\" in content:  # An escape may spell anything, such as LIKE's %.
        content = content.partition("\\")[0] + "%"
    return "'" + _UNSAFE_IN_A_STRING.sub("_", content) + "'"
