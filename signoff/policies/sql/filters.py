"""Whether a WHERE leaves out any rows, as far as its text can tell.

Each answer is True, False, or None where it may be a tautology in disguise.
"""

from collections import Counter

from sqlglot import exp

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_TESTS = (*_COMPARISONS, exp.In, exp.Between, exp.Is, exp.Like, exp.ILike)
_AROUND_A_COLUMN = (exp.Paren, exp.Lower, exp.Upper, exp.Date, exp.TsOrDsToDate)
_IN_JSON = (exp.JSONExtract, exp.JSONExtractScalar)
_NO_COLUMNS = ("user", "session_user", "system_user", "current_", "utc_", "localtime")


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
            branches = list(test.flatten())
            answers = set(map(self.narrows, branches))
            if False in answers:
                return False
            return None if None in answers or _may_cover_all(branches) else True
        if _is_constant(test):
            return False
        if isinstance(test, exp.Predicate) and test.this == test.args.get("expression"):
            return False
        return self._picks(test) or None

    def _picks(self, test: exp.Expr) -> bool:
        """Whether it holds one column against constants."""
        if isinstance(test, exp.Column):  # Elsewhere, a number that is not 0 is true as well.
            return self._dialect == "postgres" and self._is_column(test)
        if isinstance(test, exp.Not):
            return isinstance(test.this, exp.Column) and self._is_column(test.this)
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
        return sided and not others and self._is_column(varying)

    def _is_column(self, node: exp.Expr) -> bool:
        while isinstance(node, _AROUND_A_COLUMN + _IN_JSON):
            node = node.this
        if not isinstance(node, exp.Column) or node.is_star:
            return False
        if self._target is not None:
            return node.table.lower() == self._target
        if node.table:
            return True
        if node.this.args.get("quoted"):  # SQLite takes it for a string, if no column is so named.
            return self._dialect != "sqlite"
        name = node.name.lower()
        return not any(name.startswith(w) if w[-1] == "_" else name == w for w in _NO_COLUMNS)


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
    if isinstance(test, exp.In | exp.Between):
        return bool(test.find(exp.Boolean))
    if isinstance(test, exp.EQ | exp.Is):
        return False
    flipped = _is_constant(test.this)
    bound = _bare(test.this if flipped else test.expression)
    if isinstance(bound, exp.Any):
        return True
    if isinstance(test, (exp.GT, exp.GTE) if flipped else (exp.LT, exp.LTE)):
        return False
    least = bound.is_number and bound.to_py() <= 1
    return least or (bound.is_string and bound.name in ("", "0", "-1"))


def _may_cover_all(branches: list[exp.Expr]) -> bool:
    """As `n < 5 OR n >= 5` does, while `n = 1 OR n = 2` cannot."""
    names = [{column.name.lower() for column in one.find_all(exp.Column)} for one in branches]
    shared = {
        name for name, count in Counter(n for some in names for n in some).items() if count > 1
    }
    return any(
        some & shared and not _names_values(one) for one, some in zip(branches, names, strict=True)
    )


def _names_values(test: exp.Expr) -> bool:
    test = _bare(test)
    if isinstance(test, exp.Connector):
        return all(map(_names_values, test.flatten()))
    return isinstance(test, exp.EQ | exp.In) and not test.find(exp.Boolean)
