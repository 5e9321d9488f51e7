"""The nodes and functions that do no more than they say. Any other is not understood."""

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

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
    DataType DataTypeParam ObjectIdentifier AtTimeZone Collate Escape Any All Exists
    And Or Xor Not Neg In Is Between
    EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Like ILike SimilarTo Glob RegexpLike RegexpILike
    Add Sub Mul Div IntDiv Mod Pow DPipe BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
    BitwiseLeftShift BitwiseRightShift Case If Cast Array ArrayContainsAll ArrayContainedBy
    ArrayOverlaps Unnest CurrentDate CurrentTime CurrentTimestamp CurrentUser CurrentSchema
    Localtime Localtimestamp JSONPath JSONPathRoot JSONPathKey JSONPathSubscript JSONKeyValue
    Describe Show
""")
_OTHERS = _words("""
    Insert Update Delete Into Lock Returning OnConflict Schema TruncateTable Create Alter Drop
    Grant Revoke GrantPrivilege GrantPrincipal Transaction Commit Rollback
    ColumnDef ColumnConstraint Constraint PrimaryKey ForeignKey Reference Index IndexParameters
    AlterColumn AlterRename RenameColumn AddConstraint ModifyColumn ColumnPosition Properties
    TemporaryProperty EngineProperty CharacterSetProperty CollateProperty
    NotNullColumnConstraint PrimaryKeyColumnConstraint UniqueColumnConstraint CheckColumnConstraint
    DefaultColumnConstraint AutoIncrementColumnConstraint GeneratedAsIdentityColumnConstraint
    CollateColumnConstraint CommentColumnConstraint IndexColumnConstraint
""")
_EVERYWHERE = _words("""
    count sum avg min max row_number rank dense_rank percent_rank cume_dist ntile lag lead
    first_value last_value nth_value coalesce nullif cast abs round ceil ceiling floor sign mod
    power pow sqrt exp ln log log10 lower upper length trim ltrim rtrim substr substring replace
    concat concat_ws date time json_array json_object
""")
_ON_SERVERS = _words("""
    greatest least extract position char_length character_length octet_length left right lpad rpad
    reverse md5 now regexp_replace stddev stddev_pop stddev_samp variance var_pop var_samp version
    current_timestamp grouping row
""")
_FUNCTIONS = {
    "postgres": _EVERYWHERE
    | _ON_SERVERS
    | _words("""
        string_agg array_agg bool_and bool_or every percentile_cont percentile_disc mode trunc
        random date_trunc date_part age make_date to_char to_date to_timestamp to_number initcap
        split_part strpos btrim starts_with format array array_length array_to_string
        string_to_array cardinality unnest generate_series to_json to_jsonb row_to_json json_agg
        jsonb_agg json_build_object jsonb_build_object json_array_length jsonb_array_length
        jsonb_array_elements jsonb_array_elements_text jsonb_each jsonb_object_keys jsonb_typeof
        current_database current_schema pg_typeof pg_size_pretty pg_relation_size
        pg_total_relation_size pg_database_size gen_random_uuid
    """),
    "mysql": _EVERYWHERE
    | _ON_SERVERS
    | _words("""
        group_concat if ifnull isnull convert truncate rand format instr locate substring_index hex
        curdate curtime year month day hour minute second week quarter dayofweek date_add date_sub
        datediff timestampdiff date_format str_to_date unix_timestamp from_unixtime json_extract
        json_unquote json_length json_contains json_arrayagg database uuid values
    """),
    "sqlite": _EVERYWHERE
    | _words("""
        group_concat string_agg total iif ifnull typeof random instr printf format hex quote
        datetime julianday strftime unixepoch json json_extract json_array_length json_type
        json_group_array json_group_object json_each sqlite_version
    """),
}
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
}
_OPERATORS = _words("join like ilike between offset rollup cube")
# sqlglot reads `UPDATE LOW_PRIORITY users` as a table and its alias.
_NO_NAMES = _words("table only low_priority high_priority delayed quick ignore")
_CREATED = _words("TABLE VIEW INDEX SCHEMA DATABASE")


def check(tree: exp.Expr, tokens: list[Token], dialect: str) -> bool:
    """Whether all of it only reads. Raises NotUnderstood for what is on no list."""
    nodes = list(tree.walk())
    for node in nodes:
        # What sqlglot makes of a function says little, so that is judged by its name as written.
        if not (type(node).__name__ in _READING | _OTHERS or isinstance(node, exp.Func)):
            raise NotUnderstood(UNKNOWN_PART)
        if _is_more_than_it_seems(node):
            raise NotUnderstood(UNKNOWN_PART)
    if _calls_unknown(nodes, tokens, dialect) or (dialect == "postgres" and _calls_by_dot(nodes)):
        raise NotUnderstood(_UNKNOWN_FUNCTION)
    return not any(type(node).__name__ in _OTHERS for node in nodes)


def _is_more_than_it_seems(node: exp.Expr) -> bool:
    if isinstance(node, exp.Identifier):
        return not node.quoted and node.name.lower() in _NO_NAMES
    if isinstance(node, exp.In):  # In SQLite, `x IN users` reads that table.
        return bool(node.args.get("field"))
    if isinstance(node, exp.Insert):  # OR REPLACE deletes.
        return str(node.args.get("alternative")).upper() == "REPLACE"
    if isinstance(node, exp.Create):  # A function, a trigger or an extension holds code.
        return node.kind not in _CREATED
    if isinstance(node, exp.Table):  # Such as a qualified function, or a name of many parts.
        named = isinstance(node.this, exp.Identifier | None)
        return not named and (bool(node.db) or not isinstance(node.this, exp.Func))
    return isinstance(node, exp.NextValueFor)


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
        known = name in _FUNCTIONS[dialect] or name in _SYNTAX or name in _OPERATORS
        in_place = before.text.lower() in _SYNTAX_AFTER.get(name, "").split()
        if is_call and not (known or in_place or word.token_type.name in sized):
            return True
    return any(
        isinstance(node, exp.Anonymous) and node.name.lower() not in _FUNCTIONS[dialect]
        for node in nodes
    )


def _calls_by_dot(nodes: list[exp.Expr]) -> bool:
    """Where `x` is a function's value, PostgreSQL reads `x.nextval` as `nextval(x)`."""
    declared: dict[str, set[str]] = {}
    for node in nodes:
        is_source = isinstance(node, exp.Table | exp.Lateral) and isinstance(node.this, exp.Func)
        if is_source or isinstance(node, exp.Unnest):
            own = {name.lower() for name in node.alias_column_names}
            # Without an alias, it goes by the function's name.
            for name in [node.alias.lower()] if node.alias else _FUNCTIONS["postgres"]:
                declared[name] = declared.get(name, own) & own
    return any(
        node.name.lower() not in {*declared[node.table.lower()], "*", "key", "value"}
        for node in nodes
        if isinstance(node, exp.Column) and node.table.lower() in declared
    )
