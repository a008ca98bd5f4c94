"""`sample` keeps the same whole requests on both sides, by the hash that the docs give."""

import re
import shutil

import pytest

from skewcheck.engine.start import start_engine
from skewcheck.join.step import join
from skewcheck.rules.load import load_rules
from tests.support import ROOT, check_sql, cli, write

SIDE = "select {} request, i % 5 item, {} x from range(10000) t(i)"


def documented_function():
    namespace = {}
    exec(re.search(r"```python\n(import hashlib.*?)```", (ROOT / "docs/scale.md").read_text(), re.S)[1], namespace)
    return namespace["in_sample"]


@pytest.mark.parametrize(
    ("sql", "group", "python"),
    [
        ("i // 5", ["request"], lambda n: [(n,)]),
        ("'é-' || i // 5", ["request"], lambda n: [(f"é-{n}",)]),
        ("(i // 5)::double", ["request", "item"], lambda n: [(n, item) for item in range(5)]),
    ],
)
def test_a_service_can_log_just_the_sample(sql, group, python):
    side, in_sample = write(SIDE.format(sql, "i"), "s.parquet"), documented_function()
    impact = {"group": group, "score": "x"}
    rules = load_rules(
        None,
        {
            "serving": side,
            "offline": shutil.copy(side, "o.parquet"),
            "key": "request,item",
            "sample": 0.1,
            "impact": impact,
        },
    )
    with start_engine(rules) as engine:
        kept = engine.fetch(f"select distinct * from {join(engine, rules).serving.matched.select(group)} t").rows()
    expected = [request for n in range(2000) for request in python(n) if in_sample(*request, share=0.1)]
    assert len(expected) > 150
    assert {tuple(map(str, request)) for request in kept} == {tuple(map(str, request)) for request in expected}


def test_a_number_of_requests_is_exact_and_whole_whatever_the_keys_type():
    serving, offline = SIDE.format("(i // 5)::varchar", "if(i // 5 % 4 = 0, -1, i)"), SIDE.format("i // 5", "i")
    result = check_sql(serving, offline, key="request,item", sample=300)
    assert (result.join.serving.matched, result.join.offline.rows, result.run.sample.requests) == (1500, 1500, 300)
    assert result.feature("x").interval[0] < 0.25 < result.feature("x").interval[1]
    assert result.run.sample.smallest_detectable_rate == pytest.approx(3 / 300, rel=0.01)


def test_every_output_says_that_it_is_a_sample(tmp_path):
    serving, offline = (write(SIDE.format("i // 5", "i"), name) for name in ("s.parquet", "o.parquet"))
    ran = cli(
        "check", "--serving", serving, "--offline", offline, "--key", "request,item", "--sample", "10%", "--out", "out"
    )
    outputs = [ran.said, (tmp_path / "out/report.html").read_text(), (tmp_path / "out/slack.json").read_text()]
    assert all(re.search(r"10% (of requests|sample)|sample of 10%", text) for text in outputs)


def test_a_sample_keeps_its_share_of_the_rows_with_no_request_id():
    serving = "select if(i % 3 > 0, i, null) id, i x from range(3000) t(i)"
    result = check_sql(serving, "select i id, i x from range(3000) t(i)", sample=0.1, expect="serving")
    assert result.status == "fail"
    assert 70 < result.join.serving.null_key < 130


@pytest.mark.parametrize("key", ["member", "member,ts", "ts,member"])
def test_a_sample_splits_no_pair_of_nearest_times(key):
    side = "select i % 20 member, 1772323200000 + i * 10000 + {} ts, i x from range(400) t(i)"
    result = check_sql(side.format(40), side.format(0), key=key, time="ts", match_within="1s", sample=5)
    assert (result.status, result.join.serving.matched, result.join.offline.rows) == ("pass", 100, 100)
    assert (result.run.sample.by, result.run.sample.requests) == (["member"], 5)


def test_with_no_key_rows_of_no_entity_are_sampled_fairly():
    side = "select if(i % 3 = 0, null, i) member, {} x from range(9000) t(i)"
    offline, rules = side.format("i % 7"), {"key": [], "entities": "member", "sample": 0.3}
    feature = check_sql(side.format("if(i % 3 = 0, null, i % 7)"), offline, **rules).feature("x")
    assert (feature.status, feature.distribution.missing_rate_serving) == ("fail", pytest.approx(1 / 3, abs=0.03))
    assert feature.distribution.ks < 0.04


def test_asking_for_more_requests_than_there_can_be_checks_them_all():
    assert check_sql("select 1 id, 1 x", "select 1 id, 1 x", sample=1e30).run.sample is None
