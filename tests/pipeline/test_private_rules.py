"""What the rules themselves spell of a sensitive column, or of a secret, reaches no output."""

from pathlib import Path

import polars as pl
import pytest

import skewcheck
from tests.support import check_sql, cli, write

pytestmark = pytest.mark.slow

SIDE = "select i id, timestamp '2026-03-01' + to_minutes(i) ts, 'ZZQ' || i % 4 email, i * {} x, i % 2 y, i / 80 score"
SIDE += " from range(80) t(i)"


@pytest.fixture(autouse=True)
def _inputs():
    served = pl.read_parquet(write(SIDE.format(2), "s.parquet"))
    write(SIDE.format(1), "o.parquet")
    served.rename({"email": "mail"}).write_parquet("mail.parquet")
    for folder in ("parts", "broken"):
        served.write_parquet(folder, partition_by="email")
    Path("broken/email=ZZQ1/more.parquet").write_text("This is not Parquet.")
    Path("model.py").write_text("def model(rows):\n    return rows['x']\n")
    for name, end in (("good", ""), ("bad", "'ZZQ8'")):
        Path(f"{name}.sql").write_text(f"select id, x from requests join o using (id) where email <> 'ZZQ9' {end}")


def check(text):
    sides = [f"{side}: {side[0]}.parquet" for side in ("serving", "offline") if f"{side}: " not in text]
    Path("r.yaml").write_text("\n".join([*sides, text, "key: id", "time: ts", "features: {email: {sensitive: true}}"]))
    return cli("check", "r.yaml", "--out", "out")


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("serving: {path: s.parquet, where: EMAIL <> 'ZZQ9'}", 1),
        ("serving: {path: s.parquet, where: email <> $$ZZQ9$$}", 1),
        ("serving: {path: mail.parquet, rename: {mail: email}, where: mail <> 'ZZQ9'}", 1),
        ("serving: {path: s.parquet, where: \"'host=h password=ZZQ' <> ''\"}", 1),
        ("serving: {path: s.parquet, where: \"'s3://key:ZZQ@bucket' <> ''\"}", 1),
        ('serving: {path: s.parquet, where: email <> "ZZQ9"}', 2),
        ("serving: {path: s.parquet, where: email <> 'a' 'ZZQ9'}", 2),
        ("serving: {path: s.parquet, query: select * from t where email <> 'ZZQ9'}", 2),
        ("fallback: email = 'ZZQ1'", 1),
        ("offline: {sql: good.sql, tables: {o: o.parquet}}", 1),
        ("offline: {sql: bad.sql, tables: {o: o.parquet}}", 2),
        ("serving: parts", 1),
        ("serving: parts/email=ZZQ1\nexpect: serving", 1),
        ("impact: {label: y, score: score, labels: {path: broken}}", 2),
        ("impact: {label: y, model: {path: model.py, inputs: [x, email], categories: {email: [ZZQ0]}}}", 1),
        ("variant: email\nimpact: {label: y, models: {ZZQ0: model.py}}", 1),
        ("impact: {label: y, model: {path: model.py, token_env: ZZQ-pasted.token}}", 2),
        ("alerts: {slack: {https://hooks.invalid/ZZQ}}", 2),
    ],
)
def test_no_output_has_it(text, status):
    ran, explained = check(text), cli("explain", "out", "x")
    assert ran.status == status
    written = [path.read_bytes().decode("latin-1") for path in (*Path("out").iterdir(), *Path("reports").rglob("*.*"))]
    assert len(written) > 3
    assert not [output for output in (ran.said, explained.said, *written) if "ZZQ" in output]


def test_rows_are_exported_only_under_the_whole_rules():
    check("serving: {path: s.parquet, where: email <> 'ZZQ1'}\nexpect: serving")
    ran = cli("explain", "out", "x", "--export", "x.csv")
    assert (ran.status, "--rules" in ran.said) == (2, True)
    assert "Wrote 59 rows" in cli("explain", "out", "x", "--export", "x.csv", "--rules", "r.yaml").said


@pytest.mark.parametrize("where", ["x >= 0", "email is not null", "email is not null and '{date}' is not null"])
def test_other_sql_is_kept(where):
    check(f'serving: {{path: s.parquet, where: "{where}"}}')
    ran = cli("explain", "out", "x", "--export", "x.csv")
    assert "select count(*)" in ran.said and "Wrote 79 rows" in ran.said


def test_a_hidden_filter_still_shows_that_the_log_follows_the_date():
    check("serving: {path: s.parquet, where: \"email <> 'ZZQ9' and ts < '{date}'\"}")
    assert skewcheck.load("out").run.rules["serving"]["where"] == "(hidden) for {date}"


@pytest.mark.parametrize("pattern", ["email_*", "emial*", "*_zip"])
def test_a_glob_that_just_misses_a_column_is_an_error(pattern):
    side, marks = "select 1 id, 'a' email, 'b' zip", {pattern: {"sensitive": True}}
    with pytest.raises(skewcheck.SkewcheckError, match=r"Is (email|zip) meant"):
        check_sql(side, side, features=marks)
    settled = marks | {name: {"sensitive": False} for name in ("email", "zip")}
    for features in (settled, {"*_ip": {"sensitive": True}, "phone*": {"sensitive": True}}):
        assert check_sql(side, side, features=features).status == "pass"
