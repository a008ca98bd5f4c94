import random
from pathlib import Path

import pytest
import yaml

from skewcheck.rules.load import RulesError, load_rules

SIDES = "serving: s.parquet\noffline: o.parquet\n"


def extend(base, own=""):
    for name, text in {"common/base.yaml": base, "models/a.yaml": f"extends: ../common/base.yaml\n{own}"}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return load_rules("models/a.yaml", {})


def at(path):
    return str(Path(path).absolute())


def test_keys_override_sections_merge_and_the_name_is_not_inherited():
    base = "name: base\nkey: [a, b]\ntime: ts\nignore: x\nperiod: {timezone: Europe/Paris}\nimpact: {label: y}\n"
    base += "alerts: {slack: {webhook_env: HOOK}, retries: 1}\n"
    rules = extend(SIDES + base, "key: [c]\nperiod: 2d\nimpact: null\nignore:\nalerts:\n  slack:\n  level: warn")
    assert (rules.name, rules.key, rules.time, rules.ignore, rules.impact) == ("a", ["c"], "ts", ["x"], None)
    assert (rules.alerts.slack.webhook_env, rules.alerts.retries, rules.alerts.level) == ("HOOK", 1, "warn")
    assert (rules.period.length.days, rules.period.timezone) == (2, "Europe/Paris")


def test_paths_and_modules_are_relative_to_the_file_that_names_them():
    Path("top.yaml").write_text("reports: site\nimpact: {task: regression, label: y, model: {python: 'm:score'}}")
    base = "extends: ../top.yaml\nkey: id\ntime: ts\nserving: s3://logs/x\noffline: {python: 'f:build', tables: {a: a.csv}}"
    rules = extend(base, "offline: {tables: {b: b.csv}}")
    assert (rules.reports, rules.serving.path) == (at("site"), "s3://logs/x")
    assert [table.path for table in rules.offline.tables.values()] == [at("common/a.csv"), at("models/b.csv")]
    assert (rules.offline.folder, rules.impact.model.folder) == (at("common"), at("."))
    moved = extend(base.replace("a.csv", "{path: a.csv, where: x}"), "offline: {tables: {a: {path: b.csv}}}")
    assert (moved.offline.tables["a"].path, moved.offline.tables["a"].where) == (at("models/b.csv"), "x")
    assert extend(base, "offline: {python: 'g:build'}").offline.folder == at("models")


@pytest.mark.parametrize(
    ("base", "own", "expected"),
    [
        ("{path: a, rename: {x: y}}", "b", {"path": "models/b", "rename": {"x": "y"}}),
        (
            "{path: a, rename: {table: t}}",
            "{rename: {query: q}}",
            {"path": "common/a", "rename": {"table": "t", "query": "q"}},
        ),
        ("a", "{where: x > 1}", {"path": "common/a", "where": "x > 1"}),
        ("{path: a, query: select 1}", "{table: t}", {"path": "common/a", "table": "t"}),
        ("{path: a, table: t}", "b", {"path": "models/b"}),
        ("{path: a}", "{path_env: DB}", {"path_env": "DB"}),
        ("{path: a, rename: {x: y}}", "{sql: f.sql}", {"sql": "models/f.sql"}),
        ("{sql: f.sql, tables: {a: a}}", "b", {"path": "models/b"}),
    ],
)
def test_a_source_keeps_the_settings_that_still_fit(base, own, expected):
    rules = extend(f"key: id\ntime: ts\nserving: s\noffline: {base}", f"offline: {own}")
    expected = {key: at(value) if key in ("path", "sql") else value for key, value in expected.items()}
    assert {key: getattr(rules.offline, key) for key in rules.offline.model_fields_set} == expected


def test_a_models_feature_settings_win_and_the_bases_exceptions_stay():
    base = "features: {price: {abs_tol: 1, rel_tol: 1}, '*': {abs_tol: 2, rel_tol: 2}, age: {abs_tol: 3}}"
    rules = extend(SIDES + base, "features: {'*': {abs_tol: 4}, price: {abs_tol: 5}}")
    assert [rules.for_column(name).abs_tol for name in ("other", "age", "price")] == [4, 3, 5]
    assert rules.for_column("price").rel_tol == 2


def test_no_override_shows_a_column_that_the_base_hides():
    chance, loaded = random.Random(0), 0
    patterns, columns = ["*", "u*", "*id", "user", "user.id", "id", "ID"], ["user.id", "user.age", "id", "uid", "x"]
    entries = [{"sensitive": True}, {"sensitive": "yes"}, {"sensitive": False}, {"sensitive": "no"}, {"abs_tol": 1}]

    def features(entries):
        chosen = {pattern: dict(chance.choice(entries)) for pattern in chance.sample(patterns, chance.randint(0, 3))}
        return yaml.safe_dump({"features": chosen or None}, sort_keys=False)

    for _ in range(150):
        try:
            rules = extend(SIDES + features(entries), features(entries[1:]))
        except RulesError as error:
            assert "cannot undo the mark" in str(error)
            continue
        base, loaded = load_rules("common/base.yaml", {}), loaded + 1
        assert all(rules.for_column(name).sensitive for name in columns if base.for_column(name).sensitive)
    assert loaded > 75


@pytest.mark.parametrize(
    ("base", "own", "message"),
    [
        ("extends: gone.yaml", "", "common/base.yaml, line 1: `extends`: there is no file common/gone.yaml."),
        ("\nextends: ../models/a.yaml", "", "line 2: `extends` goes in a circle: models/a.yaml extends common/base"),
        ("extends:", "", "common/base.yaml, line 1: `extends` takes the path of one rules file"),
        ("extends: [x, y]", "", "common/base.yaml, line 1: `extends` takes the path of one rules file"),
        ("alerts: {retries: 9}", "alerts: {level: warn}", "common/base.yaml, line 1: `alerts.retries`"),
        ("alerts: {retries: 1}", "alerts: {retries: 9}", "models/a.yaml, line 2: `alerts.retries`"),
        ("key: [", "", "common/base.yaml, line 3: not valid YAML"),
        ("extend: x", "", "unknown key `extend`. Did you mean extends?"),
        (
            "features: {email: {sensitive: true}}",
            "features: {'*': {sensitive: false}}",
            "models/a.yaml, line 2: `sensitive: false` cannot undo the mark on `email` in common/base.yaml, line 1.",
        ),
    ],
)
def test_errors_name_the_file_and_line(base, own, message):
    with pytest.raises(RulesError) as raised:
        extend(f"{base}\n{SIDES}", own)
    assert message in str(raised.value)


@pytest.mark.parametrize(("base", "own"), [("key: [", ""), ("", "key: [")])
def test_broken_rules_still_reach_the_bases_receivers_and_history(base, own):
    with pytest.raises(RulesError) as raised:
        extend(f"reports: site\nalerts: {{slack: {{}}}}\n{base}", own)
    assert raised.value.usable.alerts.slack and str(raised.value.usable.home) == at("common/site/a")
