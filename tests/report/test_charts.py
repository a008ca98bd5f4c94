import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skewcheck.report import formats
from skewcheck.report.charts import feature_charts, health_charts, histogram_bars
from skewcheck.report.plot import Plot, binned_axis, lag_axis, number_axis, share_axis, spread_axis, time_axis
from skewcheck.result.feature import FeatureResult, Histogram, Scatter
from skewcheck.result.health import HealthCheck, Series
from tests.report.results import START

FINITE = st.floats(allow_nan=False, allow_infinity=False)
SUFFIXES = str.maketrans({"k": "e3", "M": "e6", "B": "e9", "T": "e12"})


def labels(axis):
    return [label for _, label in axis.ticks]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(FINITE | st.integers(-5, 5) | st.floats(1.7e9, 1.8e9), min_size=2, max_size=12))
def test_any_values_get_distinct_ticks_and_stay_in_the_picture(values):
    for axis in (
        number_axis(values, "x"),
        spread_axis(values, "x"),
        time_axis(values),
        binned_axis(sorted(values), "x"),
    ):
        assert len(set(labels(axis))) == len(axis.ticks) > 0
        svg = Plot(axis, axis).dots(values, values, "offline").svg("")
        for x, y in re.findall(r"M(-?\d+) (-?\d+)h0", svg):
            assert 0 <= int(x) <= 340
            assert 0 <= int(y) <= 210


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.floats(-1e14, 1e14), st.floats(1e-6, 1e14))
def test_a_tick_reads_as_the_value_it_marks(low, span):
    axis = number_axis([low, low + max(span, abs(low) * 1e-9)], "x")
    for value, label in axis.ticks:
        plain = label.replace(",", "").replace("−", "-").translate(SUFFIXES)
        assert axis.place(float(plain)) == pytest.approx(axis.place(value), abs=0.001)


def test_labels():
    assert labels(number_axis([0, 2_000_000], "x")) == ["0", "0.5M", "1M", "1.5M", "2M"]
    assert labels(number_axis([-0.5, 2.5], "x", whole=True)) == ["0", "1", "2"]
    assert labels(share_axis([0.0007, None], "x")) == ["0%", "0.02%", "0.04%", "0.06%", "0.08%"]
    assert labels(lag_axis([-3600, 0, 600, 86400], "x")) == ["−1h", "−10m", "0", "10m", "1h", "6h", "1d"]
    day = time_axis([START.timestamp(), START.timestamp() + 86400])
    assert (day.title, labels(day)) == ("Time (2026-03-01, UTC)", ["00:00", "06:00", "12:00", "18:00", "24:00"])


def test_a_heavy_tail_does_not_crowd_the_rest_into_a_corner():
    axis = spread_axis([*range(1, 100), 1e9], "Value")
    assert axis.title == "Value (log scale)"
    assert axis.place(99) - axis.place(1) > 0.15
    assert spread_axis(range(100), "Value").title == "Value"


def test_errors_too_small_for_a_diagonal_are_drawn_as_errors():
    offline = [START.timestamp() + day * 86400 for day in range(30)]
    scatter = Scatter(offline=offline, serving=[moment + 3600 for moment in offline], mismatching=30)
    (chart,) = feature_charts(FeatureResult(name="seen_at", status="fail", type="time", scatter=scatter))
    assert "Serving less offline, in seconds" in chart.svg


def places(svg, kind):
    path = re.search(f'class="{kind}" d="(.*?)"', svg)[1]
    return [tuple(map(int, place)) for place in re.findall(r"M(\d+) (\d+)", path)]


@pytest.mark.parametrize(("factor", "offset"), [(100, 0), (0.01, 0), (1e6, 0), (1, 300)])
def test_neither_side_is_squeezed_into_a_stripe(factor, offset):
    offline = [5 + 7 * i % 195 for i in range(135)]
    serving = [value * factor + offset for value in offline[:90]] + offline[90:]
    scatter = Scatter(offline=offline, serving=serving, mismatching=90)
    (chart,) = feature_charts(FeatureResult(name="price", status="fail", type="number", scatter=scatter))
    for kind in ("line serving", "dots offline"):
        across, up = zip(*places(chart.svg, kind), strict=True)
        assert max(across) - min(across) > 200
        assert max(up) - min(up) > 20


def test_a_health_chart_is_titled_by_what_it_draws():
    series, measure = Series(start=START, step_seconds=60, values=[1, 0.9]), "share of requests that took under 80 ms"
    check = HealthCheck(
        id="x", kind="latency", title="p95 latency", measure=measure, threshold=0.95, for_seconds=0, series=series
    )
    assert health_charts([check])[0].title == "Share of requests that took under 80 ms"


@pytest.mark.parametrize(
    ("type_", "edges", "names"),
    [
        ("integer", [-0.5, 0.5, 1.5], ["0", "1"]),
        ("number", [-0.01234, 0.01111, 0.03456], ["−0.012 to 0.011", "0.011 to 0.035"]),
        (
            "number",
            [1000000.123, 1000000.623, 1000001.123],
            ["1,000,000.12 to 1,000,000.62", "1,000,000.62 to 1,000,001.12"],
        ),
        ("time", [0, 3600, 7200], ["from 1970-01-01 00:00:00 UTC", "from 1970-01-01 01:00:00 UTC"]),
    ],
)
def test_bins_are_named_by_their_values(type_, edges, names):
    histogram = Histogram(edges=edges, offline=[0.5, 0.5], serving=[0.5, 0.5])
    assert [bar[0] for bar in histogram_bars(FeatureResult(name="x", type=type_, histogram=histogram))] == names


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (-0.03, "−0.030"), (0.00029, "+0.00029"), (3e-9, "+3e-09"), (12345.6, "+12,346"), (None, "–")],
)
def test_a_change_is_never_rounded_to_nothing(value, text):
    assert formats.signed(value) == text
