"""What `sql()` says of a text is so, or it says that it cannot tell."""

import logging
import sqlite3
from contextlib import closing

import pytest
import sqlglot

from signoff.policies.cel.parsers import KINDS
from signoff.policies.sql import _KINDS, understand

PG, MY, LITE = "postgres", "mysql", "sqlite"


def statements(text, dialect=PG):
    found = understand(text, dialect)
    assert found.keys() == {"read_only", "statements"}, found
    return found["statements"]


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        (PG, "\ufeffselect 1;\r\n;-- done\r\n"),
        (PG, "SELECT count(*) FILTER (WHERE a > 1) OVER (), b::numeric(9, 2), j->>'k' FROM t"),
        (PG, "WITH RECURSIVE a(n) AS (SELECT 1 UNION SELECT n + 1 FROM a) SELECT * FROM a"),
        (PG, "SELECT g.n, date_trunc('day', now()) FROM generate_series(1, 3) g(n) WHERE n = $1"),
        (PG, "EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1"),
        (PG, "SELECT $x$; DROP TABLE t$x$, E'a\\'; DROP TABLE t; --'"),
        (PG, "SHOW search_path"),
        (PG, "SELECT corr(a, b), make_interval(days => 1), quick FROM t TABLESAMPLE SYSTEM (1)"),
        (
            PG,
            "SELECT pg_catalog.abs(1) FROM t WHERE a <> ALL(ARRAY[1]) ORDER BY e <-> f",
        ),
        (PG, "SELECT d.d, u.n FROM generate_series(1, 3) d, unnest(a) WITH ORDINALITY u(v, n)"),
        (PG, "SELECT t.a, r.b FROM t, LATERAL unnest(c) z, jsonb_to_recordset(j) r(b int)"),
        (MY, "SELECT yearweek(a), j->'$[*]' FROM t USE INDEX (i) WHERE MATCH(b) AGAINST ('x')"),
        (LITE, "SELECT * FROM pragma_table_info('t')"),
        (MY, "SELECT 'a\\'; DROP TABLE t; --'"),
        (MY, "SHOW TABLES; DESCRIBE t; SELECT ifnull(`a`, 1) FROM t # ; DROP TABLE t"),
        (LITE, "EXPLAIN QUERY PLAN SELECT strftime('%Y', [at]) FROM t"),
    ],
)
def test_a_query_only_reads(dialect, text):
    assert understand(text, dialect)["read_only"] is True


@pytest.mark.parametrize(
    ("dialect", "text", "kinds"),
    [
        (PG, "SELECT 1; DROP TABLE t", "select drop"),
        (PG, "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "select delete"),
        (PG, "SELECT * INTO u FROM t", "select create"),
        (PG, "SELECT * FROM t FOR UPDATE", "select"),
        (PG, "EXPLAIN ANALYZE DELETE FROM t", "delete"),
        (MY, "EXPLAIN ANALYZE DELETE FROM t", "delete"),
        (MY, "DESC DELETE FROM t", "show delete"),
        (PG, "SELECT 'a\\'; DROP TABLE t; --'", "select drop"),
        (MY, "SELECT 1--1; DROP TABLE t", "select drop"),
        (PG, "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", "insert update"),
        (PG, "commit; Truncate t; ALTER TABLE t DROP COLUMN a", "commit truncate alter"),
        (PG, "CREATE TABLE t (n varchar(9) NOT NULL); GRANT SELECT ON t TO bob", "create grant"),
    ],
)
def test_each_change_is_a_statement_wherever_it_stands(dialect, text, kinds):
    assert [one["kind"] for one in statements(text, dialect)] == kinds.split()
    assert understand(text, dialect)["read_only"] is False


def test_policy_check_knows_every_kind():
    assert set(_KINDS.values()) == set(KINDS)


@pytest.mark.parametrize(
    ("dialect", "text", "why"),
    [
        (PG, "hello world", "not known"),
        (PG, " -- hello", "no statement"),
        (PG, "SELECT 'hello", "open quote"),
        (PG, "SELECT hello FROM FROM", "cannot be parsed as postgres"),
        (PG, "DO $$ BEGIN DELETE FROM hello; END $$", "not known"),
        (PG, "CALL hello()", "not known"),
        (PG, "MERGE INTO t USING hello ON true WHEN MATCHED THEN DELETE", "not known"),
        (PG, "CREATE FUNCTION hello() RETURNS int AS 'DELETE FROM t' LANGUAGE sql", "not known"),
        (PG, "SELECT setval('hello', 1)", "function"),
        (PG, "SELECT array_size(hello)", "function"),  # sqlglot knows it from another database.
        (PG, 'SELECT "lower"(hello)', "function"),
        (PG, "SELECT * FROM hello.lower('a')", "not known"),
        (PG, "SELECT x.nextval FROM unnest(ARRAY['hello'::regclass]) x", "function"),
        (PG, "SELECT int4.pg_advisory_lock FROM cast(1 AS int)", "function"),
        (PG, 'SELECT x.pg_advisory_lock FROM abs(1) x("PG_ADVISORY_LOCK")', "function"),
        (PG, "SELECT lo_import.lo_import FROM json_array_elements_text(j) lo_import", "function"),
        (PG, "SELECT x.pg_advisory_lock FROM ROWS FROM (abs(1)) x", "not known"),
        (PG, "SELECT x.nextval FROM (unnest(a) x CROSS JOIN hello)", "function"),
        (PG, "SELECT x.pg_read_file FROM hello, LATERAL user x", "function"),
        (PG, "SELECT x.pg_read_file FROM current_user x", "not known"),
        (PG, f"SELECT {'x' * 64}.pg_advisory_lock FROM abs(1) {'x' * 63}", "not known"),
        (PG, "SELECT pg_catalog.nextval('hello')", "not known"),
        (MY, "CREATE OR REPLACE TABLE hello (a int)", "not known"),
        (LITE, "UPDATE OR REPLACE hello SET a = 1 WHERE id = 1", "not known"),
        (LITE, "SELECT * FROM pragma_optimize", "not known"),
        (PG, "SELECT 1 {# ; DROP TABLE hello #}", "not plain SQL"),
        (PG, 'SELECT * FROM U&"h\\0065llo"', "not plain SQL"),
        (PG, "SELECT 1 -- a\r; DROP TABLE hello", "comment"),
        (PG, "SELECT E'a'\n'\\' AS \"'; DROP TABLE hello; --\"", "one string straight after"),
        (MY, "SELECT 1 /*! ; DROP TABLE hello */", "comment"),
        (MY, "DELETE FROM hello WHERE id = 1 /*M! OR 1 */", "comment"),
        (MY, "SELECT 1 /* /* */ ; DROP TABLE hello; -- */", "comment"),
        (MY, "SELECT 1 INTO OUTFILE '/hello'", "cannot be parsed"),
        (MY, "UPDATE LOW_PRIORITY hello SET a = 1", "not known"),
        (LITE, "INSERT OR REPLACE INTO hello VALUES (1)", "not known"),
        (LITE, "SELECT 1 IN hello", "not known"),
        (PG, "SELECT '" + "a" * 100_000 + "'", "longer than 100,000"),
        (PG, "SELECT " + "1," * 2_500 + "1", "more than 5,000"),
        (PG, "SELECT " + "(" * 21 + "1" + ")" * 21, "nested too deeply"),
        (PG, "SELECT " + "struct(" * 20 + "1" + ")" * 20, "too long to parse"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_understood_says_why_and_quotes_nothing(dialect, text, why, caplog):
    caplog.set_level(logging.DEBUG)
    found = understand(text, dialect)
    assert (found.keys(), found["read_only"]) == ({"read_only", "why"}, False)
    assert why in found["why"]
    assert "hello" not in found["why"] + caplog.text


def test_sqlglot_still_logs_for_its_other_users(caplog):
    understand("CALL ours()", PG)
    sqlglot.parse("CALL theirs()", read=PG)
    assert ["theirs" in record.message for record in caplog.records] == [True]


WHERES = {
    True: [
        *("id = 1", "3 > id", "id = 1 OR id = 2", "id IN (1, 2) AND 1 = 1", "name IS NULL"),
        *("lower(name) LIKE 'a%'", "name <> 'ann'", "id BETWEEN 1 AND 2", "id = 1 OR name = 'bo'"),
        *("id > 100", "(id, name) = (1, 'ann')", "name IS NULL OR name < 'b'", '"id" = 1'),
        *("id = 1 OR 1 = 0", "FALSE", "id IN (SELECT id FROM t WHERE name = 'bo')"),
    ],
    False: [
        *("1 = 1", "id = 1 OR TRUE", "id = id", "'a' = 'a' AND (id >= id)", "NOT 1 = 2"),
        *("t.id = id", "(ID) = id"),
    ],
    None: [
        *("id < 5 OR id >= 5", "id = 1 OR id <> 1", "id IS NOT NULL", "name LIKE '%'", "id"),
        *("id - id = 0", "id > 1 - 1", "id IN (SELECT id FROM t)", "EXISTS (SELECT 1 FROM t)"),
        *("id > 0", "id <> -1", "0 < id", "\"nothing\" = 'nothing'", "id NOT IN ()"),
        *("NOT (id = 1 AND id = 2)", "id = 1 < 2 OR id > 1", "coalesce(1, id) = 1"),
        *("name > '-5'", "id > CAST(0 AS int)", "id IN (SELECT 1 UNION SELECT 2 UNION SELECT 9)"),
        "id IN (SELECT id FROM sqlite_master WHERE type = 'table')",
    ],
}


@pytest.mark.parametrize(("where", "told"), [(w, t) for t, some in WHERES.items() for w in some])
def test_a_delete_is_filtered_only_if_the_database_spares_a_row(where, told):
    text = f"DELETE FROM t WHERE {where}"
    assert understand(text, LITE).get("statements", [{}])[0].get("filtered") is told
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (id, name)")
        database.execute("INSERT INTO t VALUES (1, 'ann'), (2, 'bo'), (9, 'cy')")
        assert (database.execute(text).rowcount < 3) is bool(told)


@pytest.mark.parametrize(
    "where",
    [
        *("at < '2020-01-01'", "at > now() - interval '1 day'", "at::date = $1", "id > $1"),
        *("extract(year FROM at) = 2020", "current_status = 'x'", r"name LIKE 'test\_%'"),
        "id IN (SELECT user_id FROM bans WHERE reason = 'spam')",
    ],
)
def test_an_everyday_delete_is_filtered(where):
    assert statements(f"DELETE FROM t WHERE {where}")[0]["filtered"]


def test_a_where_in_a_comment_or_about_another_table_filters_nothing():
    assert not statements("DELETE FROM t -- WHERE id = 1")[0]["filtered"]
    assert not statements("UPDATE t SET a = (SELECT b FROM u WHERE id = 1)")[0]["filtered"]
    assert statements("DELETE FROM t USING u WHERE t.id = 1")[0]["filtered"]
    assert "WHERE" in understand("DELETE FROM t USING u WHERE u.id = 1", PG)["why"]
    assert "WHERE" in understand("UPDATE t, u SET u.a = 1 WHERE t.id = 1", MY)["why"]


@pytest.mark.parametrize(
    ("dialect", "text", "tables"),
    [
        (PG, 'DELETE FROM ONLY Public."Users" AS u', ["users", "public.users"]),
        (MY, "TRUNCATE `db`.`USERS`", ["users", "db.users"]),
        (LITE, "DELETE FROM [Users]", ["users"]),
        (PG, "DROP TABLE a, users", ["a", "users"]),
        (PG, "SELECT * FROM (TABLE users) u", ["users"]),
        (PG, "WITH a AS (SELECT * FROM users) SELECT * FROM a", ["users"]),
        (PG, "WITH users AS (SELECT * FROM users) SELECT * FROM users", ["users"]),
        (PG, "WITH users AS (SELECT 1) DELETE FROM users", ["users"]),
        (PG, "SELECT (WITH users AS (SELECT 1) SELECT 1) FROM users", ["users"]),
    ],
)
def test_no_spelling_hides_a_table(dialect, text, tables):
    assert statements(text, dialect)[0]["tables"] == tables
