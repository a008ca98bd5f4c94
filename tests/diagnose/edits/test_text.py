import pytest
import sqlglot
from sqlglot import exp

from skewcheck.diagnose.edits.narrowing import from_spark, spare_columns
from skewcheck.diagnose.edits.text import HOLE, SqlText
from skewcheck.diagnose.sql_lineage import read_lineage
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.engine.types import INTEGER
from skewcheck.report.findings.edits import describe_rivals
from skewcheck.result.edit import Change, Edit, EditFacts, Rival
from tests.diagnose.edits.store import QUERIES


def parsed(sql):
    return SqlText(sql, "duckdb"), sqlglot.parse_one(sql.rstrip(";\n"), read="duckdb")


@pytest.mark.parametrize("style", QUERIES)
def test_wrapping_a_node_in_the_text_wraps_that_node_and_no_other(style):
    text, tree = parsed(QUERIES[style])
    kinds = (exp.Interval, exp.Predicate, exp.AggFunc, exp.Coalesce, exp.Case, exp.Div)
    for place, node in enumerate(tree.find_all(*kinds)):
        if not isinstance(node.parent, exp.Window | exp.Filter | exp.Not):
            expected = tree.copy()
            twin = list(expected.find_all(*kinds))[place]
            twin.replace(exp.Anonymous(this="f", expressions=[twin.copy()]))
            assert parsed(text.patched(text.replace(node, f"f({HOLE})")))[1] == expected


def test_patches_nest_and_keep_comments():
    text, tree = parsed("select t.a, /* é */ b -- why\nfrom t where t.a + 1 > 2 and b = 'x' and c")
    where = tree.args["where"]
    patches = [
        *text.replace(tree.expressions[0], f"abs({HOLE})"),
        *text.replace(where.find(exp.Add), f"floor({HOLE})"),
        *text.replace(where.find(exp.Add).expression, "5"),
        *text.drop_conjunct(where.find(exp.EQ)),
    ]
    assert text.patched(patches) == "select abs(t.a) as a, /* é */ b -- why\nfrom t where floor(t.a + 5) > 2 and c"


def test_a_change_is_a_piece_of_a_line_unless_that_would_be_unclear():
    text, tree = parsed("select 1\nfrom t where a < b - interval 3 day")
    (piece,) = text.changes(text.replace(tree.find(exp.Interval), "interval 4 day"))
    (line,) = text.changes(text.replace_word(tree.find(exp.LT), ["<"], "<="))
    assert (piece.line, piece.before, piece.after) == (2, "interval 3 day", "interval 4 day")
    assert (line.line, line.after) == (2, "from t where a <= b - interval 3 day")


@pytest.mark.parametrize(
    ("rest", "left"),
    [
        ("from t", "select k , a + 1 as x from t"),
        ("from t where y > 0", "select k, b y, a + 1 as x from t where y > 0"),
        ("from t order by 3", "select k, b y, a + 1 as x from t order by 3"),
        ("from t union all from t", "select k, b y, a + 1 as x from t union all from t"),
    ],
)
def test_a_column_is_left_out_only_if_nothing_reads_it_by_name_or_place(rest, left):
    sql = f"select k, b y, a + 1 as x {rest}"
    lineage, text = read_lineage(sql, "duckdb", {"t": dict.fromkeys("kab", INTEGER)}), SqlText(sql, "duckdb")
    assert text.patched(spare_columns(text, lineage, lineage.feed("k", "x"), [])) == left


def test_a_rival_that_reads_as_the_edit_or_another_rival_is_not_named():
    def scaled(line, after, table=None):
        facts = EditFacts(kind="scale", table=table, column="price", values=[100])
        return {"changes": [Change(line=line, before="price", after=after)], "difference": facts}

    rivals = [scaled(35, "price * 100"), scaled(9, "price * 100"), scaled(9, "(price * 100)")]
    edit = Edit(**scaled(35, "(price * 100)", "offers"), reproduces=1, sql="", rivals=[Rival(**r) for r in rivals])
    assert describe_rivals(edit) == "These requests fit as well if serving reads price 100 times as large (line 9)."


def test_sparks_time_functions_keep_their_meaning_in_duckdb():
    sql = """select weekday(t), dayofweek(t), unix_timestamp(t) % 60, hour(from_utc_timestamp(t, 'Asia/Tokyo')),
        minute(timestamp_seconds(floor(unix_timestamp(t) / 900) * 900)), (select percentile(x, 0.5) from (values (1), (2)) v(x))
    from (select cast('2026-01-13 01:20:07' as timestamp_ntz) as t)"""
    with DuckDBEngine() as engine:
        assert tuple(engine.row(from_spark(sql)).values()) == (1, 3, 7, 10, 15, 1.5)
