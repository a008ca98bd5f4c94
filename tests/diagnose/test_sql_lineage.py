import duckdb
import pytest

from skewcheck.diagnose.sql_lineage import read_lineage
from skewcheck.engine.types import NUMBER

TABLES = {
    "requests": dict.fromkeys(["id", "user_id", "ts"], NUMBER),
    "orders": dict.fromkeys(["user_id", "ts", "amount", "status"], NUMBER),
    "users": dict.fromkeys(["user_id", "age", "Income"], NUMBER),
}
SQL = """
with paid as (select * exclude (status) from orders where status = 1),
totals as (
    select r.id, count(p.ts) as n, sum(amount) as spend, max(amount) as most
    from requests r left join paid p on p.user_id = r.user_id and p.ts < r.ts group by all
),
wide as (
    select r.id, t.n, coalesce(t.spend, 0) as spend, t.spend / (t.n + 1) as basket, t.most - u.age as odd, u.*
    from requests r left join totals t using (id) join users u on u.user_id = r.user_id
)
select *, ln(1 + basket) as log_basket, log_basket * 2 as twice, rank() over (partition by id order by income) as place,
    (select min(o.ts) from orders o where o.user_id = wide.user_id) as first_order
from wide
"""


@pytest.fixture(scope="module")
def lineage():
    return read_lineage(SQL, "duckdb", TABLES)


def test_an_output_is_fed_by_the_columns_that_decide_its_value_or_its_rows(lineage):
    assert {c for t, c in lineage.feed("spend").columns if t == "orders"} == {"amount", "status", "ts", "user_id"}
    assert ("orders", "amount") not in lineage.feed("n").columns
    assert ("totals", "spend") in lineage.feed("twice").cte_columns
    assert lineage.feed("INCOME").tables == ["users"]
    assert ("orders", "status") not in lineage.feed("first_order").columns


def test_formulas_are_over_the_nearest_outputs(lineage):
    inputs = {name: found[1] for name in lineage.outputs(lineage.tree) if (found := lineage.formula(name))}
    assert inputs == {
        "basket": ["spend", "n"],
        "log_basket": ["basket"],
        "twice": ["log_basket"],
        "place": ["id", "income"],
    }
    assert duckdb.sql(f"select {lineage.formula('basket')[0]} from (select 12 as spend, 2 as n)").fetchall() == [(4,)]


def test_one_cte_joined_twice_gives_two_values():
    sql = """with t as (select user_id, sum(amount) as s from orders group by 1)
    select r.id, a.s as mine, a.s - b.s as gap from requests r join t a using (user_id) join t b on b.user_id = r.id"""
    assert read_lineage(sql, "duckdb", TABLES).formula("gap") is None


def test_unions_recursion_and_shadowed_tables_are_followed():
    sql = """with recursive orders as (select * from orders), both_ as (select amount as x from orders union all select age from users),
    loop as (select 1 as i union all select i + 1 from loop where i < 3)
    select (select sum(x) from both_) as total, (select max(i) from loop) as top from requests"""
    lineage = read_lineage(sql, "duckdb", TABLES)
    assert lineage.feed("total").columns == {("orders", "amount"), ("users", "age")}
    assert lineage.feed("top").tables == []


def test_what_cannot_be_parsed_has_no_lineage():
    assert read_lineage("select from from (", "duckdb", TABLES) is None
