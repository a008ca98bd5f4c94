"""The search for edits, on a query in Spark's own SQL."""

import skewcheck
from tests.diagnose.edits.store import DAY, Service, floor, requests, rules_for

SQL = """with recent as (
    select r.request_id, count(e.ts) as `orders_7d`, nvl(sum(e.amount), 0) as spend_7d
    from requests r
    left join events e on e.user_id <=> r.user_id and e.kind = "order"
        and e.ts < r.ts and e.ts >= r.ts - INTERVAL 7 DAYS
    group by 1
)
select *, try_divide(spend_7d, orders_7d) as basket from recent
"""


def test_two_edits_are_found_locally_and_confirmed_by_spark(spark, tmp_path):
    service = Service(start=lambda now: floor(now, DAY) - 6 * DAY, total=max)
    result = skewcheck.check(**rules_for(tmp_path, SQL, service.serve(requests())), spark=spark)
    edits = [finding.edit for finding in result.findings if finding.edit]
    assert {(edit.difference.kind, edit.reproduces) for edit in edits} == {("window_start", 1), ("function", 1)}
    assert all("date_trunc('day', r.ts) - INTERVAL 6 DAYS" in edit.sql and "nvl(max(" in edit.sql for edit in edits)
