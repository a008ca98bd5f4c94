-- Which of these items will the customer buy? One row for each request and candidate.
-- A window is the running total now, less the running total when the window opened. Money is in pence.
with sales as (
    select ts, customer_id, item_id, quantity, quantity * unit_pence as pence
    from lines
    where kind = 'sale'
),
item_totals as (
    select
        item_id,
        ts,
        sum(count(*)) over running as lines,
        sum(sum(quantity)) over running as units,
        sum(sum(pence)) over running as pence
    from sales
    group by item_id, ts
    window running as (partition by item_id order by ts rows between unbounded preceding and current row)
),
customer_totals as (
    select
        customer_id,
        ts,
        count(*) over running as visits,
        sum(count(*)) over running as lines,
        sum(sum(pence)) over running as pence,
        min(ts) over running as first_ts,
        sum(pence) as last_pence,
        avg(sum(pence)) over (partition by customer_id order by ts rows between 4 preceding and current row) as recent_pence
    from sales
    group by customer_id, ts
    window running as (partition by customer_id order by ts rows between unbounded preceding and current row)
),
pair_totals as (
    select
        customer_id,
        item_id,
        ts,
        sum(count(*)) over running as lines,
        sum(sum(quantity)) over running as units
    from sales
    group by customer_id, item_id, ts
    window running as (partition by customer_id, item_id order by ts)
),
item_returns as (
    select item_id, ts, sum(sum(-quantity)) over (partition by item_id order by ts) as units
    from lines
    where kind = 'cancellation'
    group by item_id, ts
),
base as (
    select
        r.request_id,
        r.item_id,
        hour(r.ts) as hour,
        isodow(r.ts) >= 6 as is_weekend,
        c.colour,
        c.name_length,
        p.list_pence / 100 as price,
        p.lowest_pence / 100 as lowest_price,
        coalesce(i.lines, 0) as item_lines,
        coalesce(i.units, 0) as item_units,
        coalesce(i.lines, 0) - coalesce(i1.lines, 0) as item_lines_1d,
        coalesce(i.units, 0) - coalesce(i1.units, 0) as item_units_1d,
        coalesce(i.lines, 0) - coalesce(i7.lines, 0) as item_lines_7d,
        coalesce(i.units, 0) - coalesce(i7.units, 0) as item_units_7d,
        (coalesce(i.pence, 0) - coalesce(i7.pence, 0)) / 100 as item_revenue_7d,
        coalesce(i.lines, 0) - coalesce(i28.lines, 0) as item_lines_28d,
        coalesce(i.units, 0) - coalesce(i28.units, 0) as item_units_28d,
        (coalesce(i.pence, 0) - coalesce(i28.pence, 0)) / 100 as item_revenue_28d,
        (epoch(r.ts) - epoch(i.ts)) / 3600 as item_idle_hours,
        coalesce(x.units, 0) as item_returned_units,
        coalesce(u.visits, 0) as customer_visits,
        coalesce(u.lines, 0) as customer_lines,
        coalesce(u.pence, 0) / 100 as customer_spend,
        coalesce(u.visits, 0) - coalesce(u30.visits, 0) as customer_visits_30d,
        coalesce(u.lines, 0) - coalesce(u30.lines, 0) as customer_lines_30d,
        (coalesce(u.pence, 0) - coalesce(u30.pence, 0)) / 100 as customer_spend_30d,
        u.last_pence / 100 as customer_last_basket,
        u.recent_pence / 100 as customer_recent_basket,
        (epoch(r.ts) - epoch(u.ts)) / 86400 as customer_idle_days,
        (epoch(r.ts) - epoch(u.first_ts)) / 86400 as customer_age_days,
        coalesce(b.lines, 0) as pair_lines,
        coalesce(b.units, 0) as pair_units,
        coalesce((epoch(r.ts) - epoch(b.ts)) / 86400, 365) as pair_idle_days
    from requests r
    join catalogue c on c.item_id = r.item_id
    asof left join prices p on p.item_id = r.item_id and p.ts < r.ts
    asof left join item_totals i on i.item_id = r.item_id and i.ts < r.ts
    asof left join item_totals i1 on i1.item_id = r.item_id and i1.ts < r.ts - interval 1 day
    asof left join item_totals i7 on i7.item_id = r.item_id and i7.ts < r.ts - interval 7 day
    asof left join item_totals i28 on i28.item_id = r.item_id and i28.ts < r.ts - interval 28 day
    asof left join item_returns x on x.item_id = r.item_id and x.ts < r.ts
    asof left join customer_totals u on u.customer_id = r.customer_id and u.ts < r.ts
    asof left join customer_totals u30 on u30.customer_id = r.customer_id and u30.ts < r.ts - interval 30 day
    asof left join pair_totals b on b.customer_id = r.customer_id and b.item_id = r.item_id and b.ts < r.ts
)
select
    *,
    ln(1 + price) as log_price,
    ln(1 + item_units_28d) as log_item_units_28d,
    ln(1 + customer_spend_30d) as log_customer_spend_30d,
    (item_lines_7d + 1) / (item_lines_28d + 4) as item_trend,
    item_revenue_28d / nullif(item_units_28d, 0) as item_paid_price,
    item_returned_units / nullif(item_units, 0) as item_return_rate,
    item_lines_1d >= 5 as item_is_hot,
    customer_spend / nullif(customer_visits, 0) as customer_avg_basket,
    customer_spend_30d / nullif(customer_spend, 0) as customer_recent_share,
    pair_lines > 0 as bought_before,
    pair_lines / nullif(customer_visits, 0) as repeat_rate,
    price * pair_units as pair_value,
    rank() over (partition by request_id order by item_lines_7d desc) as popularity_rank,
    rank() over (partition by request_id order by price) as price_rank,
    price / avg(price) over (partition by request_id) as price_to_list,
    item_units_7d / nullif(sum(item_units_7d) over (partition by request_id), 0) as share_of_list_units
from base
