"""`skewcheck init` proposes rules that work."""

from pathlib import Path

import pytest

from skewcheck.rules.load import load_rules
from skewcheck.starter.proposal import Proposal
from skewcheck.starter.rules_file import starter_rules
from tests.support import cli, write

TIME = "timestamp '2026-03-01' + to_milliseconds({})"
RANKING = f"select i * 0.5 x, i % 10 itemId, i // 10 % 17 userId, 'r' || i // 10 requestId, {TIME.format('i // 10 * 9000')} ts {{}} from range(2000) t(i)"
NO_ID = f"select i % 50 member_id, {TIME.format('i * 9000 + {}')} event_time, i x from range(2000) t(i)"


def init(serving, offline, *flags):
    ran = cli("init", "--serving", write(serving, "s.parquet"), "--offline", write(offline, "o.parquet"), *flags)
    assert ran.status == 0, ran.said
    return load_rules(flags[-1] if flags else "rules.yaml", {})


def test_key_time_entities_and_segments_of_a_ranker():
    Path("rules").mkdir()
    rules = init(
        RANKING.format(", 'os' || i // 10 % 3 \"a: b # os\""), RANKING.format(""), "--out", "rules/ranker.yaml"
    )
    assert (rules.key, rules.time, rules.entities, rules.segments) == (
        ["requestId", "itemId"],
        "ts",
        ["itemId", "userId"],
        ["a: b # os"],
    )
    assert cli("check", "rules/ranker.yaml", "--json").json["status"] == "pass"


@pytest.mark.parametrize(
    ("drift", "key", "nearest"), [(0, ["member_id", "event_time"], False), (40, ["member_id"], True)]
)
def test_with_no_request_id_the_time_pairs_rows(drift, key, nearest):
    rules = init(NO_ID.format(drift), NO_ID.format(0))
    assert (rules.key, rules.match_within is not None) == (key, nearest)
    assert cli("check", "rules.yaml", "--json").json["join"]["serving"]["matched"] == 2000


def test_a_binary_column_that_only_offline_has_is_offered_as_the_label():
    init("select i id, i x from range(200) t(i)", "select i id, i x, i z, i % 2 returned from range(200) t(i)")
    assert "#   label: returned" in Path("rules.yaml").read_text()


def test_variants_are_recognised():
    serving = "select i // 2 id, 'm' || i % 2 model, i // 2 + i % 2 x from range(400) t(i)"
    assert init(serving, "select i id, i x from range(200) t(i)").variant == "model"


def test_nothing_that_could_hide_skew_is_switched_on():
    rules = init("select i id, i x from range(100) t(i)", "select i id, i x, i y from range(900) t(i)")
    assert (rules.ignore, rules.expect) == ([], None)
    assert "# ignore: [y]" in Path("rules.yaml").read_text()
    assert "# expect: serving" in Path("rules.yaml").read_text()


def test_existing_rules_are_not_replaced():
    Path("rules.yaml").write_text("mine")
    side = write("select 1 id, 2 x", "s.parquet")
    assert cli("init", "--serving", side, "--offline", side).status == 2
    assert Path("rules.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("flag", "offered"),
    [("if(i % 90 < 10, 'cache', 'model') served_by", "served_by <> 'model'"), ("i < 9 is_fallback", "is_fallback")],
)
def test_a_fallback_flag_is_offered_as_one(flag, offered):
    rules = init(RANKING.format(f", {flag}"), RANKING.format(""))
    text = Path("rules.yaml").read_text()
    assert (rules.segments, rules.fallback) == ([], None)
    assert text.startswith("# Both sides have 2 features: x and userId.")
    assert f"# fallback: {offered}\n" in text


def test_a_time_that_may_be_a_feature_stays_one():
    side = f"select i id, {TIME.format('i * {}')} last_purchase_at, i x from range(100) t(i)"
    assert init(side.format(1000), side.format(2000)).time is None
    assert "# time: last_purchase_at" in Path("rules.yaml").read_text()
    assert cli("check", "rules.yaml").status == 1


def test_a_misspelt_key_writes_nothing():
    side = write("select 1 id, 2 x", "s.parquet")
    assert (
        "Did you mean id?"
        in cli("init", "--serving", side, "--offline", write("select 1 id, 2 x", "o.parquet"), "--key", "idd").said
    )
    assert not Path("rules.yaml").exists()


@pytest.mark.parametrize("time", ["{}", "strftime({}, '%Y-%m-%dT%H:%M:%S.%fZ')", "epoch_ms({})"])
def test_retries_do_not_put_the_time_in_the_key_and_ids_of_one_order_are_no_entities(time):
    offline = f"""select 'r' || i // 5 request_id, (i // 5 * 3 + i % 5) % 40 sale_id, i // 15 % 30 user_id, i // 15 order_id,
        i // 15 booking_ref, i // 5 % 3 + 1 line_no, {TIME.format("i // 15 * 300000 + i // 5 % 3")} ts, i views from range(3000) t(i)"""
    again = f"select * replace (ts + interval 2 second as ts, views + 1 as views) from ({offline}) where views // 5 % 25 = 0"
    sides = (
        f"select * replace ({time.format('ts')} as ts) from ({rows})"
        for rows in (f"{offline} union all {again}", offline)
    )
    rules = init(*sides)
    assert (rules.key, rules.entities) == (["request_id", "sale_id"], ["sale_id", "user_id"])
    checked = cli("check", "rules.yaml", "--json").json
    assert (checked["status"], checked["join"]["serving"]["repeated"]) == ("pass", 120)


def test_a_training_query_can_be_the_offline_side():
    Path("rules").mkdir()
    Path("train.sql").write_text("select requestId, itemId, u.age, 1 as lost from requests join u using (userId)")
    flags = ["--serving", write(RANKING.format(", i // 10 % 17 + 20 age"), "s.parquet"), "--offline", "train.sql"]
    users = write("select i userId, i + 20 age from range(17) t(i)", "u.parquet")
    assert "NAME=SRC" in cli("init", *flags, "--table", users).said
    assert "--table" in cli("init", *flags).said
    ran = cli("init", *flags, "--table", f"u={users}", "--out", "rules/ranker.yaml")
    assert "lost (only offline" in ran.said
    features = cli("check", "rules/ranker.yaml", "--json").json["features"]
    assert {f["name"]: (f["status"], f["compared"]) for f in features} == {"age": ("pass", 2000), "lost": ("fail", 0)}


def test_no_feature_is_made_a_segment_whose_values_alerts_would_quote():
    feature = ", 'illness' || i // 10 % 4 diagnosis"
    assert init(RANKING.format(f"{feature}, 'os' || i // 10 % 3 os"), RANKING.format(feature)).segments == ["os"]


def test_a_column_of_few_secrets_is_no_segment():
    logged = ", 'Bearer ' || i % 3 \"authorization\", 'u' || i % 9 || '@example.com' email, 'v' || i % 2 app_version"
    assert init(RANKING.format(logged), RANKING.format("")).segments == ["app_version"]


def test_skew_in_a_feature_that_was_taken_for_the_key_does_not_pass():
    rows = "select 't' || i || {} title, i * 0.5 x from range(1000) t(i)"
    assert init(rows.format("if(i % 25 = 0, ' ', '')"), rows.format("''")).key == ["title"]
    assert cli("check", "rules.yaml").status == 1


def test_an_address_with_credentials_is_left_to_the_environment(monkeypatch):
    address = "https://127.0.0.1/log.parquet?sig=secret"
    rules = load_rules(None, {"serving": address, "offline": "o.parquet"})
    Path("rules.yaml").write_text(text := starter_rules(rules, Proposal(), Path.cwd()))
    monkeypatch.setenv("SKEWCHECK_SERVING_URL", address)
    assert "secret" not in text and load_rules("rules.yaml", {}).serving.address == address


@pytest.mark.parametrize("name", ["1e3", "-2E5", "null", "no", "007", "a: b"])
def test_a_name_that_looks_like_another_type_stays_a_name(name):
    rows = f'select i "{name}", i % 7 x from range(100) t(i)'
    assert init(rows, rows, f"--key={name}", "--out", "rules.yaml").key == [name]
