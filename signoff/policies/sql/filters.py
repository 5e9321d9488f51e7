"""Whether a WHERE leaves out any rows, as far as its text can tell.

Each answer is True, False, or None where it may be a tautology in disguise.
"""

import re
from collections import Counter

from sqlglot import exp

from signoff.policies.sql.functions import BARE

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_TESTS = (*_COMPARISONS, exp.In, exp.Between, exp.Is, exp.Like, exp.ILike)
_REFLEXIVE = (exp.EQ, exp.GTE, exp.LTE, exp.NullSafeEQ, exp.Is, exp.Like, exp.ILike)
_AROUND_A_COLUMN = (
    *(exp.Paren, exp.Lower, exp.Upper, exp.JSONExtract, exp.JSONExtractScalar),
    *(exp.Date, exp.TsOrDsToDate, exp.TimestampTrunc, exp.Year, exp.Month),
)
_NEXT_TO_NOTHING = re.compile(r"\s*+(?:-.*|\+?0*+(?:1(?:\.0*+)?|\.\d*+)?)\s*+")


def filtered(statement: exp.Expr, dialect: str) -> bool | None:
    if isinstance(statement, exp.SetOperation | exp.Subquery):
        parts = filter(None, (statement.this, statement.args.get("expression")))
        return all(filtered(part, dialect) for part in parts)
    if (where := statement.args.get("where")) is None:
        return False
    target = None
    if isinstance(statement, exp.Delete | exp.Update) and _joins(statement):
        # A test of another table's column may leave every row of this one in.
        # MySQL may change several of the tables.
        target = "\0" if dialect == "mysql" else statement.this.alias_or_name.lower()
    return _Filter(dialect, target).narrows(where.this)


def _joins(statement: exp.Expr) -> bool:
    others = any(statement.args.get(key) for key in ("using", "from_", "tables", "joins"))
    return others or bool(statement.this.args.get("joins"))


class _Filter:
    def __init__(self, dialect: str, target: str | None) -> None:
        self._dialect, self._target = dialect, target

    def narrows(self, test: exp.Expr) -> bool | None:
        test = _bare(test)
        if isinstance(test, exp.And):
            answers = set(map(self.narrows, test.flatten()))
            return True if True in answers else None if None in answers else False
        if isinstance(test, exp.Or):
            branches = [one for one in test.flatten() if not _is_never(one)]
            answers = set(map(self.narrows, branches))
            if False in answers:
                return False
            return None if None in answers or _may_cover_all(branches) else True
        if _is_constant(test):
            return _is_never(test)
        if isinstance(test, _REFLEXIVE) and self._same(test.this, test.expression):
            return None if test.args.get("negate") else False
        return self._picks(test) or None

    def _same(self, left: exp.Expr, right: exp.Expr) -> bool:
        left, right = _bare(left), _bare(right)
        if isinstance(left, exp.Column) and isinstance(right, exp.Column) and not self._target:
            tables = {left.table.lower(), right.table.lower()} - {""}
            return left.name.lower() == right.name.lower() and len(tables) < 2
        return left == right

    def _picks(self, test: exp.Expr) -> bool:
        """Whether it holds one column against constants."""
        if isinstance(test, exp.Column):  # Elsewhere, a number that is not 0 is true as well.
            return self._dialect == "postgres" and self._is_column(test)
        if isinstance(test, exp.Not):
            return isinstance(test.this, exp.Column) and self._is_column(test.this)
        if isinstance(test, exp.In) and (query := test.args.get("query")):
            return self._is_column(test.this) and self._picks_from(query.this, test)
        # The databases do not all read `a = 1 < 2` alike.
        if test.args.get("negate") or any(map(_is_a_test, [*test.walk()][1:])):
            return False
        if isinstance(test, exp.Like | exp.ILike):
            pattern = test.expression
            return (
                pattern.is_string and pattern.name.strip("%_") != "" and self._is_column(test.this)
            )
        if not isinstance(test, _TESTS) or _is_a_token_test(test):
            return False
        [varying, *others] = (part for part in test.iter_expressions() if not _is_constant(part))
        sided = isinstance(test, _COMPARISONS) or varying is test.this
        columns = varying.expressions if isinstance(varying, exp.Tuple) else [varying]
        return sided and not others and all(map(self._is_column, columns))

    def _picks_from(self, query: exp.Expr, test: exp.In) -> bool:
        """Whether it gives one column of some rows of one table."""
        source = query.args.get("from_")
        if not (source and isinstance(source.this, exp.Table)) or query.args.get("joins"):
            return False
        [column, *others], table = query.expressions or [None], source.this
        if others or not isinstance(column, exp.Column) or test.root().find(exp.With):
            return False
        # In `id IN (SELECT id FROM u …)`, where u has no id, each row is held against itself.
        outer = test.find_ancestor(exp.Delete, exp.Update)
        is_own = column.table == table.alias_or_name or (
            not column.table and outer is not None and outer.this.name == table.name
        )
        tested = {one.name.lower() for one in test.this.find_all(exp.Column)}
        return (is_own or column.name.lower() not in tested) and bool(
            filtered(query, self._dialect)
        )

    def _is_column(self, node: exp.Expr) -> bool:
        test = node.parent
        while isinstance(node, (*_AROUND_A_COLUMN, exp.Extract)) or _is_cast_to_date(node):
            node = node.expression if isinstance(node, exp.Extract) else node.this
        if not isinstance(node, exp.Column) or node.is_star:
            return False
        if self._target is not None:
            return node.table.lower() == self._target
        if node.table:
            return True
        if not node.this.args.get("quoted"):
            return node.name.lower() not in BARE
        # SQLite takes it for a string if no column is so named, and no string equals a number.
        return self._dialect != "sqlite" or (isinstance(test, exp.EQ) and test.right.is_number)


def _is_cast_to_date(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.is_type("date")


def _is_never(test: exp.Expr) -> bool:
    """`FALSE` or `1 = 0`, which query builders write for an empty list."""
    test = _bare(test)
    if isinstance(test, exp.EQ):
        return {test.left, test.right} == {exp.Literal.number(0), exp.Literal.number(1)}
    return test == exp.false()


def _bare(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def _is_constant(node: exp.Expr) -> bool:
    return not node.find(exp.Column, exp.Table)


def _is_a_test(node: exp.Expr) -> bool:
    return isinstance(node, exp.Predicate) and not isinstance(node, exp.Any)


def _is_a_token_test(test: exp.Expr) -> bool:
    """Such as `id > 0`, which people write where a WHERE is required and they mean every row."""
    if test.find(exp.Select):  # It may make up any number of values.
        return True
    if isinstance(test, exp.In | exp.Between):
        return bool(test.find(exp.Boolean))
    if isinstance(test, exp.EQ | exp.Is):
        return False
    flipped = _is_constant(test.this)
    bound = _bare(test.this if flipped else test.expression)
    if isinstance(bound, exp.Any | exp.Anonymous):
        return True
    if isinstance(test, (exp.GT, exp.GTE) if flipped else (exp.LT, exp.LTE)):
        return False
    while isinstance(bound, exp.Cast | exp.Paren):
        bound = bound.this
    if isinstance(bound, exp.Literal):
        return bool(_NEXT_TO_NOTHING.fullmatch(bound.name))
    # Such as `-1` or `1 - 1`, but not `now() - interval '1 day'` or a parameter.
    return not bound.find(exp.Func, exp.Placeholder, exp.Parameter, exp.Boolean)


def _may_cover_all(branches: list[exp.Expr]) -> bool:
    """As `n < 5 OR n >= 5` does, while `n = 1 OR n = 2` cannot."""
    branches = [one for one in branches if not _is_null_test(_bare(one))]
    names = [{column.name.lower() for column in one.find_all(exp.Column)} for one in branches]
    shared = {
        name for name, count in Counter(n for some in names for n in some).items() if count > 1
    }
    return any(
        some & shared and not _names_values(one) for one, some in zip(branches, names, strict=True)
    )


def _is_null_test(test: exp.Expr) -> bool:
    return isinstance(test, exp.Is) and isinstance(test.expression, exp.Null)


def _names_values(test: exp.Expr) -> bool:
    test = _bare(test)
    if isinstance(test, exp.Connector):
        return all(map(_names_values, test.flatten()))
    return isinstance(test, exp.EQ | exp.In) and not test.find(exp.Boolean)
