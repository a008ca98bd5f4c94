"""A replay against a function and a history with a created time, on Spark."""

import datetime as dt

import polars as pl

import skewcheck

START, HOUR = dt.datetime(2026, 3, 1, tzinfo=dt.UTC), dt.timedelta(hours=1)


def test_a_replay_against_parts(spark):
    requests = [{"id": n, "ts": START + n * HOUR, "user": 1, "amount": 2.0 * n} for n in range(8)]
    history = pl.DataFrame({"user": 1, "at": START, "written": [START, START + 4 * HOUR], "level": [1, 2]})

    def serve(request):
        return {"hour": request["ts"].hour, "level": 1 + (request["id"] >= 4), "fee": request["amount"] / 2}

    offline = [
        lambda requests: requests.assign(hour=requests.ts.dt.hour, fee=requests.amount / 2),
        {"frame": history, "as_of": {"time": "at", "by": "user", "created": "written"}},
    ]
    result = skewcheck.check(serve, offline, requests=requests, key="id", time="ts", spark={"session": spark})
    assert (result.run.engine, result.status) == ("spark", "pass")
    assert {feature.name: feature.compared for feature in result.features} == {"hour": 8, "level": 8, "fee": 8}
