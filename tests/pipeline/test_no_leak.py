"""A secret is planted in every way that it can travel, every section is turned on, and every output is searched."""

import datetime as dt
import json
from pathlib import Path

import polars as pl
import pytest
import yaml

import skewcheck
from tests.nightly.receivers import HOOK, Receiver
from tests.support import cli

pytestmark = pytest.mark.slow

SECRET, ROWS = "hushhush", 600
EMAILS = [f"{SECRET}{i % 200}@example.org" for i in range(ROWS)]
ILLNESSES = [f"{SECRET}-{'abc'[i % 3]}" for i in range(ROWS)]
LISTS = [["seen", illness] for illness in ILLNESSES]
COUNTRIES = [["de", "fr", "us", "it"][i // 7 % 4] for i in range(ROWS)]
SOME_EMAILS = [EMAILS[i] if i % 5 == 0 else COUNTRIES[i] for i in range(ROWS)]

# What serving and offline hold besides the ordinary columns. `private` is the column that the rules mark.
WAYS = {
    "as a skewed feature": ({"private": ILLNESSES[::-1]}, {"private": ILLNESSES}),
    "logged under another name": ({"dx": ILLNESSES}, {"private": ILLNESSES}),
    "as a log-only copy": ({"private": ILLNESSES, "note": ILLNESSES}, {"private": ILLNESSES}),
    "as a log-only copy in capitals": ({"note": [i.upper() for i in ILLNESSES]}, {"private": ILLNESSES}),
    "as a copy on both sides": ({"private": ILLNESSES, "dx": ILLNESSES}, {"private": ILLNESSES, "dx": ILLNESSES}),
    "in another feature": ({"private": EMAILS, "country": SOME_EMAILS}, {"private": EMAILS}),
    "in another offline feature": ({"private": EMAILS}, {"private": EMAILS, "country": SOME_EMAILS}),
    "in another row's feature": ({"private": EMAILS, "country": SOME_EMAILS[::-1]}, {"private": EMAILS}),
    "inside other text": ({"private": EMAILS, "country": [f"<{value}>" for value in SOME_EMAILS]}, {"private": EMAILS}),
    "as a copy of a list": ({"private": LISTS, "dx": LISTS[1:31] + LISTS[30:]}, {"private": LISTS, "dx": LISTS}),
    "taken from a list": ({"private": LISTS, "dx": ILLNESSES}, {"private": LISTS, "dx": ILLNESSES}),
    "as the keys of an object": (
        {"private": [{illness: 2} for illness in ILLNESSES]},
        {"private": [{illness: 1} for illness in ILLNESSES]},
    ),
}  # fmt: skip


@pytest.fixture
def receiver(monkeypatch):
    server = Receiver()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", server.address + HOOK)
    monkeypatch.setenv("HOOK_URL", f"{server.address}/hook")
    yield server
    server.close()


def write_side(name, extra, *, skewed):
    start = dt.datetime(2026, 3, 1)
    rows = [
        {
            "id": i,
            "ts": (start + dt.timedelta(minutes=2 * i)).isoformat(),
            "user": i % 150,
            "arm": "ab"[i % 150 % 2],
            "country": COUNTRIES[i],
            # Wrong for one illness only, so that any copy of it makes the best slice.
            "price": (i % 97 + 1) * (100 if skewed and i % 3 == 0 else 1),
            "y": int(i % 97 > 50),
            "score": i % 97 / 97,
            **{column: values[i] for column, values in extra.items()},
        }
        for i in range(ROWS)
    ]
    Path("in").mkdir(exist_ok=True)
    Path("in", name).write_text("\n".join(map(json.dumps, rows)))


def outputs(way, receiver, *, keyed, sensitive, evidently=False):
    """Returns each output of a run that holds the secret."""
    write_side("serving.jsonl", WAYS[way][0], skewed=True)
    write_side("offline.jsonl", WAYS[way][1], skewed=False)
    Path("scorer.py").write_text("def score(rows):\n    return rows['price'].clip(0, 97) / 97\n")
    rules = {
        "name": "clinic",
        "date": "2026-03-01",
        "serving": "in/serving.jsonl",
        "offline": "in/offline.jsonl",
        "time": "ts",
        "entities": ["user"],
        "variant": "arm",
        "features": {"private": {"sensitive": sensitive}},
        "experiment": {"control": "a", "visitor": "user", "order": "y"},
        "alerts": {
            "slack": {"examples": True},
            "webhook": {"url_env": "HOOK_URL", "examples": True},
            "prometheus": {"textfile": "reports/gauges.prom"},
            "level": "warn",
        },
    }
    if keyed:
        rules |= {"key": "id", "impact": {"label": "y", "score": "score", "model": {"python": "scorer:score"}}}
    if evidently:
        rules["evidently"] = {"report": True, "workspace": "reports/workspace"}
    Path("rules.yaml").write_text(yaml.safe_dump(rules))
    checked, run = cli("check", "rules.yaml"), "reports/clinic/2026-03-01"
    assert checked.status == 1, checked.said
    result = skewcheck.load(run)
    texts = {"check": checked.said, "repr": repr(result), "notebook": result._repr_html_()}
    texts |= {"markdown": cli("report", run, "--markdown").said, "history": cli("history", "reports/clinic").said}
    for place, feature in enumerate(result.features):
        export = ["--export", f"reports/{place}.csv"] if feature.mismatches else []
        texts[f"explain {place}"] = cli("explain", run, feature.name, *export).said
    if keyed:
        shown = cli("explain", run, "--request", 4 if "another row" in way else 0, "--json")
        assert shown.status == 0, shown.said
        texts["request"] = shown.said
    texts["diff"] = cli("diff", run, run, "--json").said
    texts |= {f"alert {place}": request.body.decode() for place, request in enumerate(receiver.requests)}
    texts |= {str(file): file.read_text("latin-1") for file in Path("reports").rglob("*") if file.is_file()}
    assert len(receiver.requests) == 2
    return [name for name, text in texts.items() if SECRET in text.lower()]


@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "keyless"])
@pytest.mark.parametrize("way", WAYS)
def test_no_output_holds_the_secret(way, keyed, receiver):
    assert outputs(way, receiver, keyed=keyed, sensitive=True) == []


@pytest.mark.parametrize("way", ["in another feature", "as a copy on both sides"])
@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "keyless"])
def test_evidently_is_not_given_the_secret(way, keyed, receiver):
    assert outputs(way, receiver, keyed=keyed, sensitive=True, evidently=True) == []
    assert Path("reports/clinic/2026-03-01/evidently.html").exists()


@pytest.mark.parametrize("way", WAYS)
def test_the_search_finds_a_secret_that_is_not_marked(way, receiver):
    assert "reports/clinic/2026-03-01/result.json" in outputs(way, receiver, keyed=True, sensitive=False)


def test_a_number_in_another_feature_is_hidden_but_a_related_count_is_not():
    i = pl.int_range(ROWS)
    offline = pl.select(id=i, salary=31_000.5 + i * 7, age=i % 50, visits=i % 3, orders=i % 4)
    serving = offline.with_columns(age=pl.when(i % 9 == 0).then("salary").otherwise("age"), orders=i % 4 + 1)
    marks = {"salary": {"sensitive": True}, "visits": {"sensitive": True}}
    for key in (["id"], []):
        result = skewcheck.check(serving, offline, key=key, features=marks, ignore=[] if key else "id")
        assert result.run.tainted == ["age"]


@pytest.mark.parametrize(("marked", "tainted"), [("salary", "vector"), ("vector", "salary")])
def test_a_number_in_a_vectors_slot_is_hidden(marked, tainted):
    i = pl.int_range(ROWS)
    offline = pl.select(id=i, salary=31_000.5 + i * 7, flag=i % 7 % 2, one_hot=pl.concat_list(i % 2, 1 - i % 2))
    offline = offline.with_columns(vector=pl.concat_list(i / 3, "salary"))
    marks = {marked: {"sensitive": True}, "flag": {"sensitive": True}}
    assert skewcheck.check(offline, offline, key="id", features=marks).run.tainted == [tainted]


def test_a_feature_that_inherits_from_a_sensitive_one_is_hidden():
    offline = pl.select(id=pl.int_range(ROWS), salary=77_700.0 + pl.int_range(ROWS) * 7)
    serving = offline.with_columns(pl.col("salary") * 100)
    sides = (side.with_columns(salary_k=pl.col("salary") / 1000) for side in (serving, offline))
    result = skewcheck.check(*sides, key="id", features={"salary": {"sensitive": True}})
    assert (result.run.tainted, result.feature("salary_k").examples) == (["salary_k"], [])


@pytest.mark.parametrize("key", [["id"], []], ids=["keyed", "keyless"])
def test_sharing_a_placeholder_or_a_word_taints_no_column(key):
    i = pl.int_range(ROWS)

    def words(number, *choices):
        return (number % len(choices)).replace_strict(dict(enumerate(choices)))

    email = pl.when(i % 10 == 0).then(pl.lit("unknown")).otherwise(pl.format("{}@" + SECRET, i))
    offline = pl.select(id=i, email=email, smokes=words(i, "yes", "no"), opted_in=words(i // 7, "yes", "no"))
    offline = offline.with_columns(device=words(i // 3, "ios", "android"), country=words(i, "de", "fr", "unknown"))
    serving = offline.with_columns(device=words(i // 3, "ios", "unknown"), opted_in=pl.lit("no"))
    marks = {"email": {"sensitive": True}, "smokes": {"sensitive": True}}
    assert skewcheck.check(serving, offline, key=key, features=marks, ignore=[] if key else "id").run.tainted == []


def test_a_rare_secret_outside_the_sample_is_hidden():
    i = pl.int_range(120_000)
    offline = pl.select(email=pl.format("{}@" + SECRET, i), country=(i % 3).cast(pl.String))
    serving = offline.with_columns(country=pl.when(i == 77_777).then("email").otherwise("country"))
    result = skewcheck.check(serving, offline, features={"email": {"sensitive": True}})
    assert SECRET not in result.model_dump_json()


@pytest.mark.parametrize("sensitive", [True, False])
def test_a_source_tables_secret_is_in_no_edit_nor_in_a_feature_that_reads_it(sensitive):
    i, start = pl.int_range(ROWS), dt.datetime(2026, 3, 1)
    visits = pl.select(user=i.hash(1) % 150, illness=pl.Series(ILLNESSES)).cast({"user": pl.Int64})
    counts = visits.group_by("user").agg(n=(pl.col("illness") != ILLNESSES[0]).sum(), worst=pl.col("illness").min())
    serving = pl.select(id=i, user=i % 150, ts=start + pl.duration(minutes=i)).join(counts, on="user")
    Path("f.sql").write_text(
        "select r.id, count(*) n, max(v.illness) worst from requests r join visits v using (user) group by r.id"
    )
    rules = {
        "key": "id",
        "time": "ts",
        "entities": "user",
        "features": {"illness": {"sensitive": True}} if sensitive else {},
    }
    result = skewcheck.check(serving, {"sql": "f.sql", "tables": {"visits": visits}}, **rules)
    assert (SECRET in result.model_dump_json(), result.run.tainted) == ((False, ["worst"]) if sensitive else (True, []))


def test_one_request_hides_a_secret_that_the_run_did_not_see():
    offline = pl.DataFrame({"id": range(3), "email": EMAILS[:3], "note": "none"})
    offline.write_parquet("serving.parquet")
    result = skewcheck.check("serving.parquet", offline, key="id", features={"email": {"sensitive": True}})
    notes = pl.Series(["plain text", f"to {EMAILS[1].upper()}", EMAILS[0]])
    offline.with_columns(note=notes).write_parquet("serving.parquet")
    assert "plain text" in str(result.request(0)) and "Changed since" in str(result.request(0))
    assert all(SECRET not in result.request(id_).model_dump_json().lower() for id_ in (1, 2))


def test_a_diff_does_not_quote_what_only_one_run_hid():
    offline = pl.select(id=pl.int_range(ROWS), illness=pl.Series(ILLNESSES), x=pl.int_range(ROWS))
    serving = offline.with_columns(x=pl.when(pl.col("illness") == ILLNESSES[0]).then(-1).otherwise("x"))
    shown = skewcheck.check(serving, offline, key="id", segments="illness")
    hidden = skewcheck.check(offline.clone(), offline, key="id", features={"illness": {"sensitive": True}})
    assert SECRET in skewcheck.diff(shown, shown).model_dump_json()
    assert SECRET not in skewcheck.diff(shown, hidden).model_dump_json() + str(skewcheck.diff(hidden, shown))
