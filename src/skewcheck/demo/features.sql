-- The offline pipeline: every feature as it stood at the moment of each request.
-- `requests` holds the log's key, entity and time columns. The other tables are named in rules.yaml.
with member_orders as (
    select
        r.request_id,
        r.offer_id,
        count(case when o.ts >= r.ts - interval 30 days then 1 end) as member_orders_30d,
        -- A gift says nothing of the member's own taste.
        count(case when o.category = f.category and o.bought_for = 'self' then 1 end) as member_category_orders,
        -- Profiles are built once a night, from the orders before midnight.
        avg(case when o.ts < date_trunc('day', r.ts) then o.amount end) as member_avg_basket
    from requests r
    join offers f on f.offer_id = r.offer_id
    join orders o on o.member_id = r.member_id and o.ts < r.ts
    group by r.request_id, r.offer_id
),

offer_orders as (
    select r.request_id, r.offer_id, count(*) as offer_orders
    from requests r
    join orders o on o.offer_id = r.offer_id and o.ts < r.ts
    group by r.request_id, r.offer_id
),

offer_views as (
    select r.request_id, r.offer_id, count(*) as offer_views_1h
    from requests r
    join views v on v.offer_id = r.offer_id and v.ts < r.ts and v.ts >= r.ts - interval 1 hour
    group by r.request_id, r.offer_id
)

select
    r.request_id,
    r.offer_id,
    f.price,
    1 - f.price / f.list_price as discount,
    f.category,
    f.rating,
    f.ends_at <= r.ts + interval 3 hours as ends_soon,
    coalesce(oo.offer_orders, 0) as offer_orders,
    coalesce(ov.offer_views_1h, 0) as offer_views_1h,
    m.tier as member_tier,
    m.joined_at > r.ts - interval 90 days as member_is_new,
    coalesce(mo.member_orders_30d, 0) as member_orders_30d,
    coalesce(mo.member_category_orders, 0) as member_category_orders,
    mo.member_category_orders / (mo.member_orders_30d + 1) as member_category_affinity,
    mo.member_category_orders > 0 as member_knows_category,
    mo.member_avg_basket
from requests r
join offers f on f.offer_id = r.offer_id
join members m on m.member_id = r.member_id
left join member_orders mo on mo.request_id = r.request_id and mo.offer_id = r.offer_id
left join offer_orders oo on oo.request_id = r.request_id and oo.offer_id = r.offer_id
left join offer_views ov on ov.request_id = r.request_id and ov.offer_id = r.offer_id
