import pytest
import sqlglot

from skewcheck.report.sql_layout import lay_out

AWKWARD = "a, b) from (select and case"


def test_clauses_columns_and_conditions_get_lines():
    sql = "create or replace view v as select f(a, b), c from (select * from t) s anti join k on a is not distinct from b and c where d"
    assert lay_out(sql, "duckdb").splitlines() == [
        "create or replace view v as",
        "select f(a, b),",
        "  c",
        "from (",
        "    select *",
        "    from t",
        ") s",
        "anti join k",
        "  on a is not distinct from b",
        "  and c",
        "where d",
    ]


def test_the_users_own_lines_are_kept():
    own = "(\n-- it's mine (\nselect a,   b from (select 1) t where c and d\n)"
    assert own in lay_out(f"select x, y from {own} t", "duckdb")


@pytest.mark.parametrize(
    ("engine", "quoted"),
    [
        ("duckdb", f"'it''s {AWKWARD}\\'"),
        ("duckdb", f'"it\'s ""{AWKWARD}"'),
        ("duckdb", f"e'it\\'s {AWKWARD}'"),
        ("duckdb", f"$x$it's $$ {AWKWARD}$x$"),
        ("duckdb", f"/* it's {AWKWARD} */ 1"),
        ("duckdb", "1 -- it's\n"),
        ("spark", f"'it\\'s {AWKWARD}\\\\'"),
        ("spark", f'"it\\"s {AWKWARD}"'),
        ("spark", f"`it's ``{AWKWARD}`"),
    ],
)
def test_the_meaning_never_changes(engine, quoted):
    sql = f"select {quoted}, case when a or b then '{AWKWARD}' else {quoted} end from (select 1, {quoted} from t) s"
    laid_out = lay_out(sql, engine)
    assert laid_out.count(quoted) == 3
    assert "\nfrom (\n" in laid_out
    assert sqlglot.parse_one(laid_out, engine) == sqlglot.parse_one(sql, engine)
