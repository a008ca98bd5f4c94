"""SQL of unusual shape may cost the edit, but never the check."""

import pytest

from skewcheck.diagnose.edits.found import Effort
from tests.diagnose.edits.store import Service, requests, search

RECENT = "e.user_id = r.user_id and e.ts < r.ts"
QUERIES = {
    "from_first": f"from requests r, events e select r.request_id, count(*) orders_7d where {RECENT} group by all order by all",
    "quoted": 'with "My Events"("Who", "When") as (select user_id, ts from "events") select "r"."request_id", (select count(*) from "My Events" "e e" where "e e"."Who" = r.user_id and "When" < r.ts) as "Orders_7d" from requests "r"',
    "lists": f"select r.request_id, len(list_filter(list(e.amount order by e.ts desc)[1:5], lambda x: x > -1.5e0)) + list(struct_pack(q := e.quantity) order by e.ts, e.quantity)[1].q as orders_7d from requests r join events e on {RECENT} group by 1",
    "qualify": f"select r.request_id, e.quantity % 5 as orders_7d from requests r join events e on {RECENT} qualify row_number() over (partition by r.request_id order by e.ts desc nulls last, e.quantity) = 1",
    "distinct_on": f"select distinct on (r.request_id) r.request_id, if(e.kind like 'o%', -e.quantity, e.quantity // 2) as orders_7d from requests r join events e on {RECENT} order by r.request_id, e.ts desc, orders_7d",
    "exists": f"select r.request_id, (exists (from events e where {RECENT} and not e.kind = 'view' and e.amount between 5 and 9))::int + (r.user_id in (select distinct user_id from events where amount > 200))::int as orders_7d from requests r",
    "pivot": f"with n as (select r.request_id, e.kind from requests r join events e on {RECENT}) select request_id, \"order\" as orders_7d from (pivot n on kind in ('order') using count(*))",
    "values": f"select r.request_id, sum(w.weight * days.d) as orders_7d from requests r join events e on {RECENT} join (values ('order', 2), ('view', 1)) w(kind, weight) using (kind), unnest([1, 2]) days(d), range(1) group by 1",
    "times": f"select r.request_id, extract(dow from r.ts) + hour(r.ts at time zone 'UTC') + date_part('day', r.ts - max(e.ts)) + count() filter (e.ts::date = r.ts::date or r.ts - e.ts < interval (2) day or e.ts > r.ts - interval '1 day 2 hours' or e.ts >= date '{{date}}' - 3) + log(2, 8) + date_diff('month', min(e.ts), r.ts) as orders_7d from requests r join events e on {RECENT} group by r.request_id, r.ts",
    "nested": f"(with a as (with b as materialized (select * from events) select * replace (quantity + 1 as quantity) from b) select r.request_id, case max(e.kind) when 'view' then coalesce(max(columns('quantity'))) else 0 end as orders_7d from requests r natural join (select user_id from requests group by 1) left join a e on {RECENT} semi join events z on z.user_id = r.user_id group by 1 having count(*) >= 0)",
    "union": f"select r.request_id, count(*) as orders_7d from requests r join events e on {RECENT} where r.user_id < 40 group by 1 union all by name select 1 as orders_7d, request_id from requests where user_id >= 40",
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", QUERIES)
def test_candidates_are_proposed_until_the_budget_is_spent(tmp_path, name):
    found = search(tmp_path, QUERIES[name], Service().serve(requests()).select("orders_7d"), Effort(15, 1))
    assert not found.edits
    assert list(found.search.skipped.values()) == ["budget_spent"] * (name != "pivot")
