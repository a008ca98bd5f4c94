"""The benchmark of bugs means something only while its two sides agree with no bug on."""

import pytest

from benchmarks.pipelines import delays
from benchmarks.pipelines.pair import differences


@pytest.mark.slow
def test_the_flight_pipelines_differ_by_the_bug_alone():
    pair, data = delays.PAIR, delays.load()
    requests = data.requests.head(200)
    offline = pair.offline(data, requests)
    assert not differences(offline, pair.serve(data, requests)).to_numpy().any()

    served = pair.serve(data, requests, (delays.Bug("late_from_10_minutes", LATE=10),))
    assert [column.name for column in differences(offline, served) if column.any()] == [
        "plane_late_30d",
        "plane_late_share",
    ]
    edited = pair.query.read_text().replace("dep_delay > 15", "dep_delay > 10")
    assert not differences(pair.offline(data, requests, edited), served).to_numpy().any()
