"""The nodes and calls that do no more than they say. Any other is not understood."""

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from signoff.policies.sql.functions import BARE, FUNCTIONS
from signoff.policies.sql.lexing import NotUnderstood

UNKNOWN_PART = "it has a statement or a clause that is not known"
_UNKNOWN_FUNCTION = "it calls a function that is not known to only read"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Classes of sqlglot's, by exact name, since a subclass may do more.
_READING = _words("""
    Select Union Intersect Except Subquery With CTE From Join Lateral Where Group Having Order
    Ordered Limit LimitOptions Offset Fetch Distinct Window WindowSpec Filter WithinGroup Rollup
    Cube GroupingSets Values Table TableAlias Alias Column Identifier Star Literal Boolean Null
    National HexString BitString Placeholder Parameter Var Tuple Paren Bracket Slice Interval
    ColumnDef DataType DataTypeParam ObjectIdentifier AtTimeZone Collate Escape Any All Exists
    And Or Xor Not Neg In Is Between
    EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Like ILike SimilarTo Glob RegexpLike RegexpILike
    Add Sub Mul Div IntDiv Mod Pow DPipe BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
    BitwiseLeftShift BitwiseRightShift Case If Cast Array ArrayContainsAll ArrayContainedBy
    ArrayOverlaps Unnest CurrentDate CurrentTime CurrentTimestamp CurrentUser CurrentSchema
    Localtime Localtimestamp JSONPath JSONPathRoot JSONPathKey JSONPathSubscript JSONKeyValue
    JSONPathWildcard Kwarg Overlaps Distance TableSample IndexTableHint Partition Describe Show
""")
_OTHERS = _words("""
    Insert Update Delete Into Lock Returning OnConflict Schema TruncateTable Create Alter Drop
    Grant Revoke GrantPrivilege GrantPrincipal Transaction Commit Rollback
    ColumnConstraint Constraint PrimaryKey ForeignKey Reference Index IndexParameters
    AlterColumn AlterRename RenameColumn AddConstraint ModifyColumn ColumnPosition Properties
    TemporaryProperty EngineProperty CharacterSetProperty CollateProperty
    NotNullColumnConstraint PrimaryKeyColumnConstraint UniqueColumnConstraint CheckColumnConstraint
    DefaultColumnConstraint AutoIncrementColumnConstraint GeneratedAsIdentityColumnConstraint
    CollateColumnConstraint CommentColumnConstraint IndexColumnConstraint
""")
# Before a bracket, these are syntax. Each is reserved, so that no function can have its name.
_SYNTAX = _words("""
    select distinct all any some exists in not and or as from on using where having limit union
    intersect except lateral values case when then else check default unique returning set
""")
# These are syntax only after certain words, and may be a function's name anywhere else.
_SYNTAX_AFTER = {
    "filter": ")",
    "over": ")",
    "group": "within",
    "materialized": "as not",
    "conflict": "on",
    "key": "primary foreign unique",
    "index": "use force ignore",
    "against": ")",
    "overlaps": ")",
    "system": "tablesample",
    "bernoulli": "tablesample",
}
_OPERATORS = _words("join like ilike between offset rollup cube")
# sqlglot reads `UPDATE LOW_PRIORITY users` as a table and its alias.
_MODIFIERS = _words("low_priority high_priority delayed quick ignore")
_LONGEST_NAME = 63  # PostgreSQL cuts a longer one short, and so makes it another.
_CREATED = _words("TABLE VIEW INDEX SCHEMA DATABASE")


def check(tree: exp.Expr, tokens: list[Token], dialect: str) -> bool:
    """Whether all of it only reads. Raises NotUnderstood for what is on no list."""
    nodes = list(tree.walk())
    for node in nodes:
        # What sqlglot makes of a function says little, so that is judged by its name as written.
        if not (type(node).__name__ in _READING | _OTHERS or isinstance(node, exp.Func)):
            raise NotUnderstood(UNKNOWN_PART)
        if _is_more_than_it_seems(node, dialect):
            raise NotUnderstood(UNKNOWN_PART)
    if _calls_unknown(nodes, tokens, dialect) or (dialect == "postgres" and _calls_by_dot(nodes)):
        raise NotUnderstood(_UNKNOWN_FUNCTION)
    return not any(type(node).__name__ in _OTHERS for node in nodes)


def _is_more_than_it_seems(node: exp.Expr, dialect: str) -> bool:
    if isinstance(node, exp.Identifier):
        return _is_no_plain_name(node, dialect)
    if isinstance(node, exp.In):  # In SQLite, `x IN users` reads that table.
        return bool(node.args.get("field"))
    if isinstance(node, exp.Insert | exp.Update):  # OR REPLACE deletes.
        return str(node.args.get("alternative")).upper() == "REPLACE"
    if isinstance(node, exp.Create):  # A function, a trigger or an extension holds code.
        drops = node.kind != "VIEW" and bool(node.args.get("replace"))
        return drops or node.kind not in _CREATED
    if isinstance(node, exp.Table):  # Such as a qualified function, or a name of many parts.
        if node.args.get("rows_from") or node.name.lower() == "pragma_optimize":  # It writes.
            return True
        named = isinstance(node.this, exp.Identifier | None)
        return not named and (bool(node.db) or not isinstance(node.this, exp.Func))
    return isinstance(node, exp.NextValueFor)


def _is_no_plain_name(node: exp.Identifier, dialect: str) -> bool:
    word, parent = "" if node.quoted else node.name.lower(), node.parent
    if isinstance(parent, exp.Alias | exp.Column) and node.arg_key != "table":
        return word == "table"
    if dialect == "postgres":
        if len(node.name.encode()) > _LONGEST_NAME:
            return True
        if word in BARE and isinstance(parent, exp.Table) and not parent.db:
            return True
    return word in ("table", "only") or (dialect == "mysql" and word in _MODIFIERS)


def _calls_unknown(nodes: list[exp.Expr], tokens: list[Token], dialect: str) -> bool:
    """Every word before a bracket must be accounted for."""
    declared = {
        node.meta.get("start")
        for node in nodes
        if isinstance(node, exp.Identifier) and not isinstance(node.parent, exp.Func | exp.Column)
    }
    # Such as `varchar(20)`. Were it a call, the tree would have no type with a size.
    sized = {one.this.name for one in nodes if isinstance(one, exp.DataType) and one.expressions}
    for before, word, after in zip([*tokens[:1], *tokens], tokens, tokens[1:], strict=False):
        if after.token_type is not TokenType.L_PAREN or word.start in declared:
            continue
        name = word.text.lower()
        if word.token_type is TokenType.IDENTIFIER or before.token_type is TokenType.DOT:
            return True  # Quoted or qualified, it may be somebody's own.
        is_call = name.replace("$", "_").isidentifier()
        known = name in FUNCTIONS[dialect] or name in _SYNTAX or name in _OPERATORS
        in_place = before.text.lower() in _SYNTAX_AFTER.get(name, "").split()
        if is_call and not (known or in_place or word.token_type.name in sized):
            return True
    unparsed = {node.name.lower() for node in nodes if isinstance(node, exp.Anonymous)}
    return bool(unparsed - FUNCTIONS[dialect] - {"all", "some"})


def _calls_by_dot(nodes: list[exp.Expr]) -> bool:
    """Where `x` is a function's value, PostgreSQL reads `x.nextval` as `nextval(x)`."""
    used = {
        (node.table.lower(), _folded(node.this))
        for node in nodes
        if isinstance(node, exp.Column) and node.table and not node.is_star
    }
    for node in nodes:
        if (function := _function_of(node)) is None:
            continue
        own = {"key", "value", "ordinality", *map(_folded, _columns_of(node, function))}
        # Without an alias, it goes by a name that PostgreSQL makes up.
        if any(node.alias.lower() in ("", table) and name not in own for table, name in used):
            return True
    return False


def _function_of(source: exp.Expr) -> exp.Expr | None:
    """If it stands in FROM for a function's value."""
    if isinstance(source, exp.Unnest):
        return None if isinstance(source.parent, exp.Lateral) else source
    if isinstance(source, exp.Lateral | exp.Table):
        plain = exp.Subquery if isinstance(source, exp.Lateral) else exp.Identifier
        return None if isinstance(source.this, plain) else source.this
    return None


def _columns_of(source: exp.Expr, function: exp.Expr) -> list[exp.Expr]:
    if not (alias := source.args.get("alias")):
        return []
    counter = function.args.get("offset")  # WITH ORDINALITY.
    if named := [*alias.columns, *([counter] if isinstance(counter, exp.Identifier) else [])]:
        return named
    return [alias.this] if isinstance(function, exp.Unnest | exp.GenerateSeries) else []


def _folded(name: exp.Expr) -> str:
    """As PostgreSQL keeps it, which lowers only ASCII."""
    name = name.this if isinstance(name, exp.ColumnDef) else name
    return name.name if name.args.get("quoted") else name.name.encode().lower().decode()
