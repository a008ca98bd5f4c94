-- Restock check, run whenever an item is ordered: will it sell 100 units or more in the next seven days?
WITH recent AS (
    SELECT
        r.check_id,
        r.ts AS checked_at,
        r.country AS market,
        s.*,
        coalesce(a.channel, 'retail') AS channel
    FROM requests r
    JOIN sales s
        ON s.item_id = r.item_id
        AND s.ts >= r.ts - INTERVAL 28 DAY
        AND s.ts < r.ts
    LEFT JOIN accounts a ON a.customer_id = s.customer_id
),

demand AS (
    SELECT
        check_id,
        sum(quantity) FILTER (WHERE ts::DATE = checked_at::DATE) AS units_today,
        sum(quantity) FILTER (WHERE ts >= checked_at - INTERVAL 24 HOUR) AS units_24h,
        sum(quantity) FILTER (WHERE ts >= checked_at - INTERVAL 7 DAY) AS units_7d,
        count(DISTINCT invoice) FILTER (WHERE ts >= checked_at - INTERVAL 7 DAY) AS orders_7d,
        sum(quantity) AS units_28d,
        count(DISTINCT customer_id) AS buyers_28d,
        sum(quantity * unit_pence) / 100 AS revenue_28d,
        median(quantity) AS median_quantity_28d,
        sum(CASE WHEN quantity >= 24 THEN 1 ELSE 0 END) AS bulk_lines_28d,
        -- bulk lines get a discount, so they say little about the shelf price
        avg(unit_pence) FILTER (WHERE quantity < 24) AS shelf_pence_28d,
        sum(CASE WHEN country <> 'United Kingdom' THEN quantity ELSE 0 END) AS export_units_28d,
        sum(CASE WHEN channel = 'trade' THEN quantity ELSE 0 END) AS trade_units_28d,
        count(*) FILTER (WHERE country = market) AS market_lines_28d,
        max(ts) AS last_sold_at
    FROM recent
    GROUP BY check_id
),

daily AS (
    SELECT item_id, ts::DATE AS sold_on, sum(quantity) AS units
    FROM sales
    GROUP BY ALL
),

-- complete days only; days without a sale have no row
rhythm AS (
    SELECT
        r.check_id,
        count(*) AS selling_days_14d,
        stddev_samp(d.units) AS daily_stddev_14d
    FROM requests r
    JOIN daily d
        ON d.item_id = r.item_id
        AND d.sold_on BETWEEN r.ts::DATE - 14 AND r.ts::DATE - 1
    GROUP BY r.check_id
),

refunded AS (
    SELECT r.check_id, sum(f.quantity) AS refunded_units_90d
    FROM requests r
    JOIN refunds f
        ON f.item_id = r.item_id
        AND f.ts >= r.ts - INTERVAL 90 DAY
        AND f.ts < r.ts
    GROUP BY r.check_id
),

features AS (
    SELECT
        r.check_id,
        isodow(r.ts) AS weekday,
        coalesce(d.units_today, 0) AS units_today,
        coalesce(d.units_24h, 0) AS units_24h,
        coalesce(d.units_7d, 0) AS units_7d,
        coalesce(d.orders_7d, 0) AS orders_7d,
        coalesce(d.units_28d, 0) AS units_28d,
        coalesce(d.buyers_28d, 0) AS buyers_28d,
        coalesce(d.revenue_28d, 0) AS revenue_28d,
        d.median_quantity_28d,
        coalesce(d.bulk_lines_28d, 0) AS bulk_lines_28d,
        d.shelf_pence_28d,
        coalesce(d.export_units_28d, 0) AS export_units_28d,
        coalesce(d.trade_units_28d, 0) AS trade_units_28d,
        coalesce(d.market_lines_28d, 0) AS market_lines_28d,
        (epoch(r.ts) - epoch(d.last_sold_at)) / 3600 AS hours_since_sale,
        coalesce(h.selling_days_14d, 0) AS selling_days_14d,
        h.daily_stddev_14d,
        coalesce(f.refunded_units_90d, 0) AS refunded_units_90d,
        p.list_pence
    FROM requests r
    ASOF LEFT JOIN prices p ON p.item_id = r.item_id AND r.ts > p.ts
    LEFT JOIN demand d ON d.check_id = r.check_id
    LEFT JOIN rhythm h ON h.check_id = r.check_id
    LEFT JOIN refunded f ON f.check_id = r.check_id
)

SELECT
    *,
    units_7d / nullif(orders_7d, 0) AS units_per_order_7d,
    (units_7d + 1) / (units_28d / 4 + 1) AS momentum,
    export_units_28d / nullif(units_28d, 0) AS export_share_28d,
    1 - shelf_pence_28d / nullif(list_pence, 0) AS markdown,
    ln(1 + revenue_28d) AS log_revenue_28d,
    CASE WHEN units_28d >= 600 THEN 'fast' WHEN units_28d >= 150 THEN 'steady' ELSE 'slow' END AS velocity_band
FROM features
