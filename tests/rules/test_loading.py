"""Reading rules: what users write works, and what is wrong is named with its place."""

import datetime as dt
import json
import random
from pathlib import Path

import jsonschema
import pytest
import yaml

from skewcheck.common.errors import SkewcheckError
from skewcheck.pipeline.check import new_result
from skewcheck.rules.load import RulesError, load_rules
from skewcheck.rules.schema import rules_schema
from tests.support import ROOT

SIDES = "serving: s.parquet\noffline: o.parquet\n"
EXAMPLES = sorted((ROOT / "rules").glob("*.yaml"))


def load(text, **overrides):
    Path("team").mkdir(exist_ok=True)
    Path("team/ranker.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_rules("team/ranker.yaml", overrides)


def test_paths_are_relative_to_the_file_and_flags_to_the_working_folder():
    rules = load(
        "serving: {path: s.parquet, rename: {a: b}}\noffline: logs/{date}/", serving="t.csv", date="2026-03-01"
    )
    assert (rules.serving.path, rules.serving.rename) == (str(Path("t.csv").absolute()), {"a": "b"})
    assert rules.dated().offline.path == str(Path("team/logs/2026-03-01").absolute())
    assert (rules.name, rules.folder) == ("ranker", Path("reports/ranker/2026-03-01"))


def test_the_date_is_yesterday_in_utc():
    assert (dt.datetime.now(dt.UTC).date() - load(SIDES).date).days == 1


def test_names_stay_as_written():
    rules = load(SIDES + "key: [no, on, 007, 12]\nignore: a, b\nfeatures: {x: {abs_tol: 1e-3, sensitive: yes}}")
    assert (rules.key, rules.ignore) == (["no", "on", "007", "12"], ["a", "b"])
    assert (rules.for_column("x").abs_tol, rules.for_column("X.child").sensitive) == (0.001, True)


@pytest.mark.parametrize(
    "saved", [lambda t: b"\xef\xbb\xbf" + t.encode(), lambda t: t.replace("\n", "\r\n"), lambda t: t.encode("utf-16")]
)
def test_however_the_file_was_saved(saved):
    assert load(saved(SIDES + "key: é\n")).key == ["é"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("kye: id", "ranker.yaml, line 3: unknown key `kye`. Did you mean key?"),
        (
            "features:\n  price:\n    abs_toll: 1",
            "line 5: unknown key `features.price.abs_toll`. Did you mean abs_tol?",
        ),
        (
            "features:\n  price: {max_mismatch_rate: 5}",
            "line 4: `features.price.max_mismatch_rate`: it should be less than",
        ),
        ("key: id\nkey: other", "line 4: `key` is already set on line 3"),
        ("features:\n  *: {}", "line 4: not valid YAML"),
        ("key: id\ntime: ts\nmatch_within: 5", "line 5: `match_within`: write a number and a unit"),
        ("match_within: 5s", "match_within needs `key` and `time`"),
        ("expect: log", "'both', 'serving' or 'offline'"),
        ("memory_limit: 2", "at least 500MB"),
        ("name: ../up", "`name`"),
        ("key: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("key: &a [*a]", "nested too deeply"),
        ("key: ''", "`key`: it is empty"),
        ('out: "runs\\01"', "`out` holds a character that is not text"),
        ('health: {latency: "\\ud800"}', "`health` holds a character that is not text"),
        ("time: ts\nperiod: {end: 0001-01-01}", "check the year"),
        ("spark: {confg: {}}", "Did you mean config?"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, says):
    with pytest.raises(SkewcheckError) as raised:
        load(SIDES + text)
    assert says in str(raised.value)


@pytest.mark.parametrize("fault", ["kye: id", "\tkey: id", "key: [id", "key: a\nkey: b"])
def test_bad_rules_still_say_whose_run_failed_and_whom_to_tell(fault):
    with pytest.raises(RulesError) as raised:
        load(f"name: shop\n{fault}\nalerts:\n  slack: {{webhook_env: HOOK}}")
    assert (raised.value.usable.name, raised.value.usable.alerts.slack.webhook_env) == ("shop", "HOOK")


def test_damaged_rules_give_rules_or_a_clear_error():
    r, outcomes = random.Random(0), set()
    scraps = [
        *":-[]{},&*!|>'\"#%@\n\t ",
        "null",
        "true",
        "-1",
        "1e999",
        ".nan",
        "[]",
        "{}",
        "9" * 30,
        "\0",
        "<<: ",
        "~x/",
    ]
    for _ in range(600):
        lines = [line.partition("#")[0] for line in r.choice(EXAMPLES).read_text().splitlines()]
        line = r.choice([n for n, line in enumerate(lines) if line.strip()])
        cut = r.choice([lines[line].find(":") + 2, r.randrange(len(lines[line]))])
        lines[line] = lines[line][:cut] + r.choice(scraps) + r.choice(["", lines[line][cut:]])
        try:
            outcomes.add(type(load("\n".join(lines)).dated().model_dump(mode="json")))
        except SkewcheckError as error:
            outcomes.add(type(error))
    assert outcomes == {dict, RulesError}


def test_the_published_schema_is_current_and_accepts_the_examples():
    published = (ROOT / "docs/rules.schema.json").read_text()
    assert published == rules_schema(), "run: skewcheck schema > docs/rules.schema.json"
    for example in EXAMPLES:
        jsonschema.validate(
            json.loads(json.dumps(yaml.safe_load(example.read_text()), default=str)), json.loads(published)
        )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"kye": "id"}, json.loads(published))


@pytest.mark.parametrize(
    ("key", "value", "says"), [("name", "a/b", "names a folder"), ("date", "1/3/26", "2026-03-01")]
)
def test_a_bad_name_or_date_is_told_how_to_be_written(key, value, says):
    with pytest.raises(SkewcheckError, match=says):
        load_rules(None, {"serving": "s", "offline": "o", key: value})


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_rules_in_a_result_load_again(example):
    rules = load_rules(example, {})
    assert load_rules(None, new_result(rules).run.rules).model_dump() == rules.model_dump()


@pytest.mark.parametrize("flag", ["serving", "offline", "key"])
def test_an_unset_shell_variable_is_an_error(flag):
    Path("r.yaml").write_text("serving: {path: s, timezone: UTC}\noffline: o\nkey: id")
    with pytest.raises(SkewcheckError, match=f"`{flag}`: it is empty"):
        load_rules("r.yaml", {flag: ""})


def test_with_nothing_given_both_ways_are_shown():
    with pytest.raises(SkewcheckError, match=r"check rules\.yaml`, or pass --serving and --offline"):
        load_rules(None, {"serving": None})


@pytest.mark.parametrize(
    ("given", "sensitive"),
    [
        ({"price": {"abs_tol": 1}}, True),
        ({"*": {"abs_tol": 1}}, True),
        ({"email*": {"abs_tol": 1}}, True),
        ({"email*": {"sensitive": False}}, False),
    ],
)
def test_other_feature_settings_leave_a_column_sensitive(given, sensitive):
    Path("r.yaml").write_text(SIDES + "features: {'*': {sensitive: false}, email*: {sensitive: true, max_ks: 1}}")
    email = load_rules("r.yaml", {"features": given}).for_column("email")
    assert (email.sensitive, email.max_ks) == (sensitive, None)
