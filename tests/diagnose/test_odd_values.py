"""Whatever the two sides hold, every skewed feature gets causes whose shares sum to one, with no warning."""

import itertools
import json

import pytest

from tests.support import check_sql

NUMBERS = ["null", "0", "i", "-i", "i % 2", "1e308 * (i % 3 - 1)", "5e-324 * i", "if(i % 2 = 0, 'inf', '-inf')::double"]
FAMILIES = {
    "double": [*NUMBERS, "if(i % 3 = 0, 'nan'::double, i / 7)", "1.7e9 + i * 3600"],
    "bigint": ["null", "0", "i", "9223372036854775807 - i", "-9223372036854775807 + i", "i % 24"],
    "decimal(38, 0)": ["null", "i", "'1e37'::decimal(38, 0) + i"],
    "text": ["null", "''", "'x' || i", "repeat('é', i % 4)", "' '", "if(i % 2 = 0, '-', i::text)"],
    "boolean": ["null", "true", "i % 2 = 0", "i % 3 = 0"],
    "timestamp": ["null", "'0001-01-01'", "'9999-12-31'", "make_timestamp(i * 3600000000)", "make_timestamp(i)"],
    "double[]": ["null", "[]", "[0, 0, 0]", "[i, null, 'inf'::double]", "[i, 1, 2]", "range(i % 4)"],
    "text[][]": ["null", "[[]]", "[['a'], [i::text]]", "[[i::text], ['a']]"],
    "struct(a int)[]": ["null", "[{a: i}, {a: 1}]", "[{a: 1}, {a: i}]", "[{a: i}]"],
    "map(text, int)": ["null", "map {'a': i}", "map {'b': i, 'a': 1}"],
}
TIMES = ["timestamp '2026-03-01' + to_minutes(i * 30)", "if(i % 2 = 0, null, timestamp '2026-03-01')"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "time"), [(7, TIMES[1]), (200, TIMES[0])])
def test_any_two_columns_are_diagnosed(rows, time):
    pairs = [(type_, pair) for type_, values in FAMILIES.items() for pair in itertools.permutations(values, 2)]
    serving, offline = (
        f"select i // 3 request, i % 3 item, i % 5 as member, {time} ts, (i % 4 = 0)::int as label, 0.5 score, "
        + ", ".join(f"({pair[side]})::{type_} f{n}" for n, (type_, pair) in enumerate(pairs))
        + f" from range({rows}) t(i)"
        for side in (0, 1)
    )
    rules = {"time": "ts", "entities": "member", "impact": {"label": "label", "score": "score"}}
    result = check_sql(serving, offline, key=["request", "item"], **rules)
    skewed = [feature for feature in result.features if feature.mismatches]
    assert len(skewed) > len(pairs) / 2
    assert [sum(cause.share for cause in feature.causes) for feature in skewed] == pytest.approx([1] * len(skewed))
    sentences = json.dumps([[cause.summary, cause.headline] for feature in skewed for cause in feature.causes])
    assert " nan" not in sentences and " inf" not in sentences
