"""Sending requests through the serving code: a function, an HTTP endpoint, or Feast's online store."""

import asyncio
import base64
import copy
import dataclasses
import datetime as dt
import inspect
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common import http
from skewcheck.common.text import clipped, plural
from skewcheck.common.user_code import SourceCodeError, running_user_code
from skewcheck.rules.sides import ServingSource
from skewcheck.sources.computed.functions import describe_raised, function_of

Row = Mapping[str, Any]
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30
# Code that is made to be called concurrently gets this many calls at once. A plain function may not be thread-safe.
USUAL_CONCURRENCY = 8
FEAST_BATCH_ROWS = 500
# The replay stops when this many calls fail with none answered, or the service is silent for this many in a row.
HOPELESS_CALLS = 50
_CONTAINERS = (list, dict, set, np.ndarray)


@dataclass(frozen=True)
class Failure:
    # Names no value, so that equal failures can be counted and shown anywhere.
    reason: str
    # The code's or the server's own text, after a colon. It may hold values.
    quote: str = ""
    is_silence: bool = False


# A request's rows, or why it has none.
Answer = list[Row] | Failure


@dataclass(frozen=True)
class _Service:
    # Given `batch_rows` requests, an answer for each, after any retries.
    answer: Callable[[Sequence[Row]], Sequence[Answer]]
    concurrency: int
    batch_rows: int = 1


def replay(serving: ServingSource, requests: pl.DataFrame, progress: Callable[[str], None]) -> list[Answer]:
    """Returns each request's answer, in order. Raises if none was answered, or if the service stopped answering."""
    answers, is_answered, silent = list[Answer](), False, 0
    with ExitStack() as stack:
        service = _service(serving, requests.columns, stack)
        stack.enter_context(running_user_code())
        batches = (rows.to_dicts() for rows in requests.iter_slices(service.batch_rows))
        mapped: Callable[..., Iterator[Sequence[Answer]]] = map
        if (concurrency := serving.concurrency or service.concurrency) > 1:
            pool = ThreadPoolExecutor(concurrency)
            stack.callback(pool.shutdown, cancel_futures=True)
            mapped = pool.map
        for calls, batch in enumerate(mapped(service.answer, batches), 1):
            answers += batch
            progress(f"Replaying requests: {len(answers):,} of {requests.height:,}")
            is_answered = is_answered or not all(isinstance(answer, Failure) for answer in batch)
            if not isinstance(last := batch[-1], Failure):
                silent = 0
                continue
            silent = silent + 1 if last.is_silence else 0
            is_over = calls >= HOPELESS_CALLS or len(answers) == requests.height
            if silent >= HOPELESS_CALLS or (is_over and not is_answered):
                what = f"stopped answering after {plural(len(answers) - silent, 'request')}"
                what = what if is_answered else f"answered none of {plural(len(answers), 'request')}"
                raise SourceCodeError(f"{serving.location} {what}: {last.reason}{last.quote}.", last.quote)
    return answers


def _service(serving: ServingSource, columns: Sequence[str], stack: ExitStack) -> _Service:
    wait = _pacer(serving.max_rate)
    if serving.url:
        return _Service(_endpoint(serving, serving.url, wait), USUAL_CONCURRENCY)
    if serving.feast and serving.service:
        answer = _online_store(serving.feast, serving.service, columns)
        return _Service(_retrying(answer, serving, wait), 1, FEAST_BATCH_ROWS)
    function = function_of(serving, "serving")
    if not (is_async := inspect.iscoroutinefunction(function)):
        call = function
    else:
        loop, seconds = stack.enter_context(_event_loop()), serving.timeout.total_seconds()

        def call(request: Row) -> Any:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(function(request), seconds), loop).result()

    # A copy, since the function may change what it is given and be tried again.
    answer = _retrying(lambda requests: [_rows_in(call(copy.deepcopy(requests[0])))], serving, wait)
    return _Service(answer, USUAL_CONCURRENCY if is_async else 1)


def _online_store(repository: str, name: str, columns: Sequence[str]) -> Callable[[Sequence[Row]], Sequence[Answer]]:
    from skewcheck.sources.computed.feast_service import FeastService

    service = FeastService(repository, name)
    service.check_inputs(columns, "`serving.requests`")

    def answer(requests: Sequence[Row]) -> list[Answer]:
        # One missing id would have Feast refuse the whole batch.
        lacking = [next((key for key in service.join_keys if row[key] is None), None) for row in requests]
        whole = [row for row, key in zip(requests, lacking, strict=True) if key is None]
        rows = iter(service.online(whole) if whole else ())
        return [Failure(f"it has no {key}") if key else [next(rows)] for key in lacking]

    return answer


def _pacer(rate: float | None) -> Callable[[], None]:
    """Returns a function that each attempt calls first, and that waits until its turn."""
    lock, due = threading.Lock(), 0.0

    def wait() -> None:
        nonlocal due
        if rate:
            with lock:
                time.sleep(max(0, due - time.monotonic()))
                due = time.monotonic() + 1 / rate

    return wait


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One loop for all calls, as in a server. It has its own thread, since a notebook already runs one."""
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _retrying(
    call: Callable[[Sequence[Row]], Sequence[Answer]], serving: ServingSource, wait: Callable[[], None]
) -> Callable[[Sequence[Row]], Sequence[Answer]]:
    def answer(requests: Sequence[Row]) -> Sequence[Answer]:
        tries = 0
        while True:
            wait()
            try:
                return call(requests)
            except Exception as error:
                # Only trouble with a connection is likely to pass with time.
                is_silence = isinstance(error, ConnectionError | TimeoutError)
                if tries == serving.retries:
                    raised, quote = describe_raised(error)
                    return [Failure(f"it raised {raised}", quote, is_silence)] * len(requests)
                time.sleep(min(FIRST_PAUSE * 2**tries, LONGEST_PAUSE) if is_silence else 0)
                tries += 1

    return answer


def _endpoint(serving: ServingSource, url: str, wait: Callable[[], None]) -> Callable[[Sequence[Row]], list[Answer]]:
    login, opener = http.Login(url, serving.token_env, serving.headers_env, serving.location), http.new_opener()
    headers, seconds = {"Content-Type": "application/json", **login.headers}, serving.timeout.total_seconds()

    def answer(request: Row) -> Answer:
        body = json.dumps(request, default=_for_json).encode()
        response = http.persist(
            lambda: http.call("POST", url, body, headers, seconds, read=True, opener=opener),
            seconds,
            serving.retries,
            first_pause=FIRST_PAUSE,
            longest_pause=LONGEST_PAUSE,
            before_each=wait,
        )
        if response.silence:
            return Failure(response.silence, is_silence=True)
        if not response.succeeded:
            text = clipped(" ".join(login.redact(response.body.decode(errors="replace")).split()), 300)
            return Failure(f"it answered with status {response.status}", text and f": {text}")
        try:
            return _rows_in(json.loads(response.body))
        except ValueError:
            return Failure("it did not answer in JSON")

    return lambda requests: [answer(request) for request in requests]


def _for_json(value: Any) -> Any:
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return float(value) if isinstance(value, Decimal) else str(value)


def _rows_in(returned: Any) -> Answer:
    """Returns the rows as they are now: a service may fill the same dict again for its next request."""
    if hasattr(returned, "columns"):
        returned = returned.to_dicts() if isinstance(returned, pl.DataFrame) else returned.to_dict("records")
    rows = list[Row]()
    for row in returned if isinstance(returned, list | tuple) else [returned]:
        if dataclasses.is_dataclass(row) and not isinstance(row, type):
            row = dataclasses.asdict(row)
        row = row.model_dump() if hasattr(row, "model_dump") else row
        if not isinstance(row, Mapping):
            return Failure(f"it returned {'nothing' if row is None else f'a {type(row).__name__}'} in place of a dict")
        rows.append({str(k): copy.deepcopy(v) if isinstance(v, _CONTAINERS) else v for k, v in row.items()})
    return rows if rows and all(rows) else Failure("it returned no features")
