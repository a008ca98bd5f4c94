"""The serving side made by sending requests through a function or an endpoint."""

import asyncio
import datetime as dt
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.testing import assert_no_skew
from tests.support import cli

pytestmark = pytest.mark.usefixtures("own_cache")
START = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)
REQUESTS = [
    {"id": n, "ts": START + dt.timedelta(minutes=20 * n), "country": "abcd"[n % 4], "amount": 1.5 * n + 1} for n in range(120)
]  # fmt: skip


def serve(request):
    return {"fee": request["amount"] * 0.02, "tag": request["country"].upper()}


def buggy(request):
    return serve(request) | ({"fee": 0.0} if request["country"] == "c" else {})


def build(requests):
    return requests.assign(fee=requests.amount * 0.02, tag=requests.country.str.upper())


def replay(function, offline=build, requests=REQUESTS, call=None, **rules):
    serving = {"url" if isinstance(function, str) else "python": function, "requests": requests, **(call or {})}
    return skewcheck.check(serving, offline, **{"key": "id"} | rules)


def counts(result):
    return {feature.name: (feature.compared, feature.mismatches) for feature in result.features}


def test_only_what_the_service_computes_is_compared():
    result = replay(serve, time="ts")
    assert (result.status, counts(result)) == ("pass", {"fee": (120, 0), "tag": (120, 0)})
    assert sorted(result.join.log_only) == ["amount", "country"]


def test_a_bug_is_placed_by_a_column_of_the_requests():
    fee = replay(buggy).feature("fee")
    assert fee.mismatches == 30
    assert fee.slices[0].where in ({"country": "c"}, {"tag": "C"})


def test_offline_sees_the_request_as_it_was_sent_when_the_service_changes_it():
    def in_cents(request):
        request["amount"] *= 100
        return request | {"fee": request["amount"] * 0.02, "tag": request["country"].upper()}

    assert counts(replay(in_cents)) | {"ts": 0} == {"amount": (120, 120), "fee": (120, 120), "tag": (120, 0), "country": (120, 0), "ts": 0}  # fmt: skip


def test_a_request_s_column_that_only_offline_changes_is_compared():
    assert counts(replay(serve, lambda requests: build(requests).assign(amount=0.0)))["amount"] == (120, 120)


def test_requests_that_hold_the_features_do_not_stand_in_for_the_service():
    training = pl.DataFrame([request | serve(request) for request in REQUESTS])
    with pytest.raises(SkewcheckError, match="nothing was compared"):
        replay(lambda request: {"other": 1}, training, training)
    sometimes = replay(lambda request: serve(request) if request["id"] % 2 else {"tag": request["tag"]}, training, training)  # fmt: skip
    assert counts(sometimes) == {"fee": (120, 60), "tag": (120, 0)}


def test_a_list_of_rows_is_a_request_s_candidates_and_sql_reads_the_request():
    Path("offline.sql").write_text("select id, item, amount * item as price from requests")

    def rank(request):
        return [{"item": item, "price": request["amount"] * item} for item in (1, 2, 3)]

    assert counts(replay(rank, {"sql": "offline.sql"}, key="id, item", time="ts")) == {"price": (360, 0)}


OLD_LOG = [request | {"fee": 0.0, "twice": 0.0} for request in REQUESTS]


def replay_of_a_log(function, log=OLD_LOG, **rules):
    """`twice` would read the log's `fee` in place of the query's, if `requests` had it."""
    Path("offline.sql").write_text("select id, id * 0.5 as fee, fee * 2 as twice from requests")
    return replay(function, {"sql": "offline.sql"}, log, time="ts", **rules)


def mended(request):
    return {"fee": request["id"] * 0.5, "twice": request["id"] * 1.0}


def test_the_sql_does_not_see_the_old_features_of_a_log_that_is_replayed():
    assert counts(replay_of_a_log(mended)) == {"fee": (120, 0), "twice": (120, 0)}
    assert counts(replay_of_a_log(lambda request: mended(request) | {"twice": 0.0}))["twice"] == (120, 119)


def test_a_feature_that_the_service_no_longer_returns_does_not_pass_on_the_log_s_value():
    log = [request | mended(request) for request in REQUESTS]
    before, after = (replay_of_a_log(f, log) for f in (mended, lambda request: {"fee": request["id"] * 0.5}))
    assert (before.status, after.status, after.replay.unreturned) == ("pass", "warn", ["twice"])
    assert "The second run did not compare twice" in str(skewcheck.diff(before, after))
    assert replay_of_a_log(lambda request: {"fee": request["id"] * 0.5}, log, ignore="twice").status == "pass"


def test_more_failed_requests_are_worse_and_a_feature_that_never_varied_is_not_fixed():
    few, many = (replay(lambda request, n=n: serve(request) if request["id"] > n else None) for n in (0, 30))
    assert [change.id for change in skewcheck.diff(few, many).worse] == ["run/failed-requests"]
    found = skewcheck.diff(replay(buggy), replay(buggy, requests=REQUESTS[:1]))
    assert (found.fixed, [change.id for change in found.unchecked]) == ([], ["feature/fee"])


def test_values_are_taken_as_they_were_returned():
    reused = {"seen": [], "empty": {}}

    def odd(request):
        reused["seen"][:] = [request["id"]]
        reused["x"] = [np.int64(1), np.float32(0.5), 2, None, float("nan")][request["id"] % 5]
        return reused

    offline = pl.DataFrame({"id": range(120), "seen": [[n] for n in range(120)], "x": [1.0, 0.5, 2, None, None] * 24})
    assert counts(replay(odd, offline)) == {"seen": (120, 0), "x": (120, 0)}


def test_only_the_period_and_the_sample_are_sent_oldest_first():
    sent = []
    result = replay(lambda r: sent.append(r["id"]) or serve(r), requests=REQUESTS[::-1], time="ts", period="1d", date="2026-03-01", sample=20)  # fmt: skip
    assert sent == sorted(sent)
    assert (len(sent), max(sent) < 72, result.run.sample.requests, counts(result)["fee"]) == (20, True, 20, (20, 0))


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: None, list, lambda: "text"])
def test_one_failed_request_is_counted_and_fails_the_run(failure):
    result = replay(lambda request: failure() if request["id"] == 7 else serve(request))
    assert (result.status, result.replay.failed, result.replay.failures[0].keys) == ("fail", 1, [{"id": 7}])
    assert result.findings[0].summary.startswith("1 of 120 replayed requests failed")


def test_a_function_that_always_raises_is_an_error_at_its_line_after_a_few_calls():
    calls = []

    def broken(request):
        calls.append(request["id"])
        return request["nope"]

    with pytest.raises(SkewcheckError, match=rf"KeyError at .*test_replay.py:{broken.__code__.co_firstlineno + 2}"):
        replay(broken)
    assert max(calls) < 60


def test_an_async_function_is_called_concurrently_on_one_loop():
    loops, waiting = set(), []

    async def slow(request):
        loops.add(asyncio.get_running_loop())
        waiting.append(request["id"])
        while len(waiting) < 4:
            await asyncio.sleep(0.001)
        return serve(request)

    assert (replay(slow, call={"timeout": "5s"}).status, len(loops), len(waiting)) == ("pass", 1, 120)


def test_the_rate_limit_holds_across_threads():
    times = []
    replay(lambda r: times.append(time.monotonic()) or serve(r), requests=REQUESTS[:21], call={"max_rate": 200, "concurrency": 4}, time="ts")  # fmt: skip
    assert max(times) - min(times) >= 0.08


@pytest.fixture
def endpoint():
    """A server whose `answer` gives the status and body for a request and its headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/features"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_endpoint_is_called_concurrently_and_tried_again(endpoint):
    tries, together = Counter(), threading.Barrier(3, timeout=20)

    def answer(request, _):
        tries[request["id"]] += 1
        if request["id"] < 3 and tries[request["id"]] == 1:
            together.wait()
        assert dt.datetime.fromisoformat(request["ts"]) == REQUESTS[request["id"]]["ts"]
        return (
            (503, "busy") if request["id"] % 10 == 5 and tries[request["id"]] < 3 else (200, request | serve(request))
        )

    endpoint.answer = answer
    result = replay(endpoint.url, time="ts")
    assert (result.status, counts(result)["fee"], tries.total()) == ("pass", (120, 0), 144)


def test_secrets_reach_the_endpoint_and_no_output(endpoint, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    monkeypatch.setenv("API_KEY", "s3cret-key")

    def answer(request, headers):
        assert (headers["Authorization"], headers["X-Api-Key"]) == ("Bearer s3cret-token", "s3cret-key")
        return (200, serve(request)) if request["id"] else (403, f"{headers} s3cret-query s3cret-password")

    endpoint.answer = answer
    url = endpoint.url.replace("//", "//me:s3cret-password@") + "?sig=s3cret-query"
    result = replay(url, call={"token_env": "TOKEN", "headers_env": {"X-Api-Key": "API_KEY"}}, out="out")
    assert "status 403" in str(result)
    assert not [file for file in Path("out").iterdir() if b"s3cret" in file.read_bytes()]


def test_an_endpoint_that_is_down_is_an_error(endpoint):
    endpoint.shutdown()
    endpoint.server_close()
    with pytest.raises(SkewcheckError, match="answered none of 50 requests: it could not be reached"):
        replay(endpoint.url, call={"retries": 0})


def saved_run(endpoint, **more):
    endpoint.answer = lambda request, _: (200, buggy(request) | {"email": f"x{request['id']}@private.example"})
    pl.DataFrame(REQUESTS).write_parquet("requests.parquet")
    pl.DataFrame([r | serve(r) | {"email": f"x{r['id']}@private.example"} for r in REQUESTS]).write_parquet("offline.parquet")  # fmt: skip
    serving = {"url": endpoint.url, "requests": "requests.parquet"}
    Path("rules.yaml").write_text(json.dumps({"serving": serving, "offline": "offline.parquet", "key": "id", "time": "ts", **more}))  # fmt: skip
    assert cli("check", "rules.yaml", "--date", "2026-03-02").status == 1
    return Path("reports/rules/2026-03-02")


def test_explain_reads_the_saved_rows_and_calls_nothing(endpoint):
    run = saved_run(endpoint)
    endpoint.answer = None
    Path("requests.parquet").unlink()
    ran = cli("explain", run, "fee", "--export", "rows.parquet")
    assert (ran.status, "Changed" in ran.said) == (0, False)
    assert sorted(pl.read_parquet("rows.parquet")["id"]) == list(range(2, 120, 4))
    assert (run / "replayed.parquet").stat().st_mode & 0o077 == 0


def test_the_same_requests_can_be_replayed_on_another_date(endpoint):
    saved_run(endpoint)
    assert cli("check", "rules.yaml", "--date", "2026-03-03").status == 1


def test_a_sensitive_feature_is_empty_in_the_saved_rows(endpoint):
    run = saved_run(endpoint, features={"email": {"sensitive": True}})
    assert pl.read_parquet(run / "replayed.parquet")["email"].count() == 0
    assert cli("explain", run, "fee", "--export", "rows.csv").status == 0
    assert "were not saved" in cli("explain", run, "email", "--export", "rows.csv").said


@pytest.mark.parametrize("more", [{"examples": 0}, {"features": {"amount": {"sensitive": True}}}])
def test_no_rows_are_saved_if_the_requests_hold_what_the_rules_hide(endpoint, more):
    run = saved_run(endpoint, **more)
    assert not (run / "replayed.parquet").exists()
    assert cli("explain", run, "fee", "--export", "rows.csv").status == 2
    assert cli("explain", run, "fee", "--export", "rows.csv", "--rules", "rules.yaml").status == 0


def test_a_failed_request_shows_no_sensitive_key_or_text():
    requests = [request | {"id": f"private-{request['id']}"} for request in REQUESTS]
    result = replay(lambda r: {}[r["id"]] if r["amount"] == 1 else serve(r), requests=requests, features={"id": {"sensitive": True}})  # fmt: skip
    assert result.replay.failed == 1
    assert "private-" not in result.model_dump_json()


def test_the_rows_of_a_result_in_memory_need_no_second_replay():
    calls = []
    result = replay(lambda request: calls.append(1) or buggy(request))
    assert (result.mismatching_rows("fee").height, len(calls)) == (30, 120)


@pytest.mark.slow
def test_the_gate_scores_a_replayed_side_and_a_model_reads_the_requests_columns():
    requests = [request | {"label": int(request["amount"] > 90)} for request in REQUESTS]
    calls = []

    def gate(function):
        return skewcheck.gate(
            serving={"python": lambda request: calls.append(1) or function(request), "requests": requests},
            offline=lambda requests: build(requests)[["id", "fee"]],
            key="id",
            time="ts",
            last_days=2,
            impact={"task": "classification", "label": "label"},
            candidate={"python": lambda rows: (rows.fee + rows.amount) / 200, "inputs": ["fee", "amount"]},
            active={"python": lambda rows: rows.amount % 7 / 7, "inputs": ["amount"]},
        ).gate.decision

    assert (gate(serve), len(calls), gate(buggy)) == ("yes", 120, "no")
    with pytest.raises(SkewcheckError, match="1 of 120 replayed requests failed"):
        gate(lambda request: serve(request) if request["id"] else None)


def test_the_assertion_takes_two_functions_and_names_what_was_never_exercised():
    assert_no_skew(serve, build, requests=REQUESTS[:4], key="id", allow_warnings=False)
    with pytest.raises(AssertionError, match="fee"):
        assert_no_skew(buggy, build, requests=REQUESTS[:4], key="id")
    with pytest.warns(UserWarning, match="never exercised tag:"):
        assert_no_skew(buggy, build, requests=REQUESTS[:9:4], key="id")
    with pytest.raises(AssertionError, match="never exercised tag:"):
        assert_no_skew(buggy, build, requests=REQUESTS[:9:4], key="id", allow_warnings=False)
