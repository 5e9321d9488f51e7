"""From tree-sitter's tree to words and operators, in the order of the text.

The tree differs from Bash in places, with no error: it hangs arguments on a redirect, takes a line
break for part of a word, and misses commands in here-documents. So only its leaves are used, and
each byte between them is accounted for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from time import thread_time
from typing import TYPE_CHECKING, Literal

from signoff.policies.shell.words import AMBIGUOUS, OUTPUT, NotUnderstood

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_BARS = 500
"""The parser takes quadratic time at the end of a long pipeline, where it cannot be stopped."""
MAX_HERE_DOCUMENTS = 50

_BRANCHES = re.compile(
    r"program|list|pipeline|subshell|(negated_|test_|declaration_)?command|command_name|concatenation"
    r"|(redirected|compound|if|while)_statement|(elif|else)_clause|do_group|variable_assignments?"
    r"|(file|heredoc|herestring)_redirect|(unary|binary)_expression|string"
)
_LEAVES = re.compile(
    r"word|number|raw_string|string_content|variable_name|test_operator|file_descriptor|comment"
    r"|heredoc_(start|end)|(command|process)_substitution"
)
_EXPANSIONS = re.compile(r".*expansion|ansi_c_string|translated_string")
_OPERATOR = re.compile(r"[;&|()]|&&|\|\||\|&|&?>>?|>\||>&-?|<|<<[-<]?")
_DELIMITER = re.compile(r"""(['"]?)([\w.-]+)\1|\\([\w.-]+)""")
_PROSE = re.compile(r"(\s*)\$\(cat <<[ ]?'(\w+)'\n(.*)\n\2\n[ \t]*\)", re.DOTALL)


@dataclass(slots=True)
class Token:
    kind: Literal["word", "operator"]
    text: str
    """As written, but for substitutions."""
    scripts: tuple[str, ...] = ()
    """Those of its substitutions."""


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def check_time(deadline: float) -> None:
    if thread_time() >= deadline:
        raise TimeoutError


def _parse(source: bytes, deadline: float) -> "Node":
    from tree_sitter import Parser

    def read(at: int, _: object) -> bytes:
        return source[at : at + 256] if thread_time() < deadline else b""

    tree = Parser(_bash()).parse(read)  # A parser belongs to one thread.
    check_time(deadline)
    if tree is None or tree.root_node.has_error:
        raise NotUnderstood("it cannot be parsed as Bash")
    return tree.root_node


def _leaves(root: "Node") -> Iterator[tuple["Node", bool]]:
    """Each leaf, and whether it goes on with a string in double quotes."""
    stack = [(root, False)]
    while stack:
        node, inside = stack.pop()
        if not node.is_named or _LEAVES.fullmatch(node.type) or _is_special(node):
            yield node, inside
        elif _BRANCHES.fullmatch(node.type):
            quoted = node.type == "string"
            stack += reversed([(one, quoted and i > 0) for i, one in enumerate(node.children)])
        elif _EXPANSIONS.fullmatch(node.type):
            raise NotUnderstood("it has a variable or another expansion")
        elif node.type != "heredoc_body":  # That is checked at its end.
            raise NotUnderstood(f"it has a {node.type.replace('_', ' ')}")


def _is_special(node: "Node") -> bool:
    """Such as `$?`. The others are refused when their word is unquoted."""
    return node.type == "simple_expansion" and node.children[-1].type == "special_variable_name"


def tokens(text: str, deadline: float, *, substituted: bool) -> list[Token]:
    if re.search("[\0-\x08\x0b-\x1f\x7f\ufeff\ud800-\udfff]", text):
        raise NotUnderstood("it has a carriage return, a byte-order mark or a control character")
    if text.count("|") > MAX_BARS or text.count("<<") > MAX_HERE_DOCUMENTS:
        raise NotUnderstood("it has too many pipes or here-documents")
    source, at = text.encode(), 0
    found: list[Token] = []
    opened: tuple[str, str] | None = None  # A here-document's operator and delimiter.
    for node, inside in _leaves(_parse(source, deadline)):
        check_time(deadline)
        gap, own = source[at : node.start_byte].decode(), source[node.start_byte : node.end_byte]
        if node.start_byte < at or (substituted and node.type in ("comment", "heredoc_start")):
            raise NotUnderstood(AMBIGUOUS)
        written, at = own.decode(), node.end_byte
        last = found[-1] if found else Token("operator", "\n")
        if node.type == "heredoc_end" and opened:
            _check_here_document(*opened, gap + written, source[at : at + 1])
            opened = None
            continue
        if inside:
            gap, written = "", gap + written
        elif re.fullmatch(" +- +", gap) and written == "<<":  # The tree drops that word.
            found.append(last := Token("word", "-"))
            gap = " "
        spaces = gap.replace("\\\n", "")
        if spaces.strip(" \t\n") or (opened and "\n" in spaces):
            raise NotUnderstood(AMBIGUOUS)
        if gap and not spaces and found:
            raise NotUnderstood("a backslash joins two lines without a space")
        if "\n" in spaces:
            found.append(Token("operator", "\n"))
        touches = bool(found) and not gap
        if node.type == "comment":
            if (touches and last.text != ";") or source[at : at + 1] not in b"\n":
                raise NotUnderstood(AMBIGUOUS)
        elif not inside and _OPERATOR.fullmatch(written):
            if touches and written[0] in "<>" and re.fullmatch(r"[0-9]+|\{.*\}", last.text):
                written = found.pop().text + written
            elif touches and last.kind == "operator" and ")" not in (last.text, written):
                raise NotUnderstood(AMBIGUOUS)
            found.append(Token("operator", written))
        else:
            if (node.type == "heredoc_start") != last.text.endswith(("<<", "<<-")):
                if not last.text.endswith("<<<"):
                    raise NotUnderstood(AMBIGUOUS)
            elif node.type == "heredoc_start":
                if opened or source[at : at + 1] not in b" \t\n":
                    raise NotUnderstood(AMBIGUOUS)
                opened = last.text, written
            word = _word(node.type, written, inside and not substituted, source[at:])
            if touches and last.kind == "word":
                last.text += word.text
                last.scripts += word.scripts
            elif (touches and last.text.endswith((")", ">&-"))) or word.text.startswith("#"):
                raise NotUnderstood(AMBIGUOUS)
            else:
                found.append(word)
    if opened or source[at:].strip(b" \t\n"):
        raise NotUnderstood(AMBIGUOUS)
    return found


def _word(kind: str, written: str, quoted: bool, following: bytes) -> Token:
    if kind == "simple_expansion" and written.endswith("$?") and following[:1] != b"[":
        return Token("word", written.removesuffix("$?") + OUTPUT)
    if not kind.endswith("_substitution"):
        return Token("word", written)
    if quoted and b")" not in following and (prose := _prose(written)):
        return Token("word", prose, ("cat",))
    parts = re.fullmatch(r"(\s*)(?:[$<>]\((?!\()(.*)\)|`([^`\\]*)`)", written, re.DOTALL)
    if not parts:
        raise NotUnderstood(AMBIGUOUS)
    stand_in = OUTPUT if kind == "command_substitution" else "/dev/fd/63"
    return Token("word", parts[1] + stand_in, (parts[2] or parts[3] or "",))


def _prose(written: str) -> str | None:
    """What `$(cat <<'E' … E)` stands for in double quotes, as agents write a commit's message.

    Old versions of Bash end a substitution by counting brackets, also those in a here-document.
    """
    if not (parts := _PROSE.fullmatch(written)):
        return None
    space, end, text = parts.groups()
    unpaired = re.sub(r"""(?<!\\)\([^()'"`\\#\n]*\)""", "", text)
    if re.search(f"[()]|^{end}", unpaired, re.MULTILINE):
        return None
    return space + re.sub(r'[$`"\\]', r"\\\g<0>", text.rstrip("\n"))


def _check_here_document(operator: str, start: str, rest: str, following: bytes) -> None:
    """That it is plain text, and ends where the tree says. `rest` begins on the command's line."""
    if not (delimiter := _DELIMITER.fullmatch(start)):
        raise NotUnderstood(AMBIGUOUS)
    end = delimiter[2] or delimiter[3]
    first, *lines = rest.split("\n")
    lines = [line.lstrip("\t") for line in lines] if operator.endswith("-") else lines
    if first.strip(" \t") or lines[-1:] != [end] or end in lines[:-1] or following not in b"\n":
        raise NotUnderstood(AMBIGUOUS)
    if start == end and re.search(r"[$`]|\\\n", rest):
        raise NotUnderstood("it has an expansion in a here-document")
