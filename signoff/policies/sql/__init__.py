"""What SQL text does, and to which tables, for `sql()` in rules."""

import logging
import re
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from sqlglot import Dialect, Parser, exp
from sqlglot.tokenizer_core import Token

from signoff.policies.sql.allowed import UNKNOWN_PART, check
from signoff.policies.sql.filters import filtered
from signoff.policies.sql.functions import FUNCTIONS
from signoff.policies.sql.lexing import TOO_DEEP, NotUnderstood, split

__all__ = ["understand"]

_KINDS: dict[type, str] = {
    **dict.fromkeys([exp.Select, exp.Union, exp.Intersect, exp.Except], "select"),
    **dict.fromkeys([exp.Subquery, exp.Values], "select"),
    **dict.fromkeys([exp.Show, exp.Describe], "show"),
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.TruncateTable: "truncate",
    exp.Create: "create",
    exp.Alter: "alter",
    exp.Drop: "drop",
    exp.Grant: "grant",
    exp.Revoke: "revoke",
    exp.Transaction: "begin",
    exp.Commit: "commit",
    exp.Rollback: "rollback",
}
# sqlglot does not look inside these. What is explained counts as run, as it is under ANALYZE.
_EXPLAIN = re.compile(
    r"""explain\b\ *+(?:\((?!\ *+(?:select|with|values|table)\b)[\w\ ,]++\)
    |(?>(?:analy[sz]e|verbose|extended|query\ ++plan|format\ *+=\ *+\w++)\b\ *+)*+)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_SETTING = re.compile(r"show +[\w.]+", re.IGNORECASE | re.ASCII)
_BUILT_IN = re.compile(
    rf"(?<![^ (,])pg_catalog\.(?=(?:{'|'.join(FUNCTIONS['postgres'])})\()", re.IGNORECASE | re.ASCII
)
_MAX_STEPS = 15_000
_steps: ContextVar[int | None] = ContextVar("steps", default=None)
"""How many more the parser may take on the text in hand."""

# sqlglot logs the text that it cannot parse. What it logs for its other users is left alone.
logging.getLogger("sqlglot").addFilter(lambda _: _steps.get() is None)


def understand(text: str, dialect: str) -> dict[str, Any]:
    """`read_only` with `statements`, or with `why` they are not known."""
    statements: list[dict[str, Any]] = []
    read_only, token = True, _steps.set(_MAX_STEPS)
    try:
        for one in split(text, dialect):
            tree, tokens = _parse(one, dialect)
            read_only &= check(tree, tokens, dialect)
            statements += _statements(tree, dialect)
        if not statements:
            raise NotUnderstood("it has no statement")
    except NotUnderstood as error:
        return {"read_only": False, "why": str(error)}
    except RecursionError:
        return {"read_only": False, "why": TOO_DEEP}
    finally:
        _steps.reset(token)
    return {"read_only": read_only, "statements": statements}


def _parse(statement: str, dialect: str) -> tuple[exp.Expr, list[Token]]:
    if dialect == "postgres":
        if _SETTING.fullmatch(statement):
            return exp.Show(), []
        statement = _BUILT_IN.sub("", statement)
    if explain := _EXPLAIN.match(statement):
        statement = statement[explain.end() :]
    reader = Dialect.get_or_raise(dialect)
    try:
        tokens = reader.tokenize(statement)
        [tree] = _bounded(reader.parser_class)(dialect=reader).parse(tokens, statement)
    except (NotUnderstood, RecursionError):
        raise
    except Exception:  # Its errors quote the text, and not all of them are its own kinds.
        raise NotUnderstood(f"it cannot be parsed as {dialect}") from None
    if tree is None or type(tree) not in _KINDS or any(one.comments for one in tokens):
        raise NotUnderstood(UNKNOWN_PART)
    return tree, tokens


@cache
def _bounded(parser: type[Parser]) -> type[Parser]:
    """sqlglot backtracks, and 200 characters can keep it at that for minutes."""

    class Bounded(parser):  # type: ignore[valid-type,misc]
        def _advance(self, times: int = 1) -> None:
            left = _steps.get() or 0
            if left <= 0:
                raise NotUnderstood("it takes too long to parse")
            _steps.set(left - 1)
            super()._advance(times)

    return Bounded


def _statements(tree: exp.Expr, dialect: str) -> Iterator[dict[str, Any]]:
    """The statement, and then each change that it holds."""
    for node in tree.walk():
        if node is tree or isinstance(node, exp.Insert | exp.Update | exp.Delete):
            kind, narrow = _KINDS[type(node)], filtered(node, dialect)
            if narrow is None and kind in ("update", "delete"):
                raise NotUnderstood("its WHERE is not plain enough to tell if it spares any row")
            yield {"kind": kind, "tables": _tables(node), "filtered": bool(narrow)}
        elif isinstance(node, exp.Into):
            yield {"kind": "create", "tables": _tables(node), "filtered": False}
        elif isinstance(node, exp.OnConflict) and node.expressions and (insert := node.parent):
            listed = isinstance(insert.expression, exp.Values)
            yield {"kind": "update", "tables": _tables(insert), "filtered": listed}


def _tables(statement: exp.Expr) -> list[str]:
    """Each by its own name, and again with each qualifier, so that no spelling escapes a rule."""
    names: dict[str, None] = {}
    for table in statement.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier) and not _is_defined_by_with(table):
            parts = [part.name.lower() for part in table.parts]
            names |= dict.fromkeys(".".join(parts[start:]) for start in range(len(parts))[::-1])
    if isinstance(statement, exp.Show) and (target := statement.args.get("target")):
        names[target.name.lower()] = None
    return list(names)


def _is_defined_by_with(table: exp.Table) -> bool:
    """What a statement changes is always a real table, and a WITH sees only those before it."""
    reader = table.parent.parent if isinstance(table.parent, exp.From | exp.Join) else None
    if table.db or not isinstance(reader, exp.Select):
        return False
    node: exp.Expr = table
    while parent := node.parent:
        clause = parent.args.get("with_")
        if isinstance(parent, exp.With):
            seen = parent.expressions[: None if parent.recursive else node.index]
        else:
            seen = clause.expressions if clause and clause is not node else []
        spellings = ((cte.alias, cte.args["alias"].this.quoted) for cte in seen if cte.alias)
        if (table.name, table.this.quoted) in spellings:
            return True
        node = parent
    return False
