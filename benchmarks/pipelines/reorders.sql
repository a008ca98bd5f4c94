-- Will the customer order this item again within 30 days? One row for each order line.

WITH customer_history AS (
    SELECT r.line_id,
           COUNT(DISTINCT CASE WHEN l.kind = 'sale' THEN l.invoice END) AS orders_90d,
           COUNT(DISTINCT CASE WHEN l.kind = 'sale' AND l.ts >= r.ts - INTERVAL 14 DAY
                               THEN l.invoice END) AS orders_14d,
           COUNT(DISTINCT CASE WHEN l.kind = 'sale' THEN l.item_id END) AS items_90d,
           SUM(CASE WHEN l.kind = 'sale' THEN 1 ELSE 0 END) AS lines_90d,
           SUM(CASE WHEN l.quantity >= 24 THEN 1 ELSE 0 END) AS bulk_lines_90d,
           SUM(l.quantity * l.unit_pence) / 100.0 AS net_spend_90d,
           SUM(CASE WHEN l.kind = 'sale' AND l.ts >= DATE_TRUNC('month', r.ts)
                    THEN l.quantity * l.unit_pence ELSE 0 END) / 100.0 AS spend_mtd,
           MEDIAN(CASE WHEN l.kind = 'sale' THEN l.unit_pence END) / 100.0 AS typical_price
      FROM requests AS r
      JOIN order_lines AS l
        ON l.customer_id = r.customer_id
       AND l.ts >= r.ts - INTERVAL 90 DAY
       AND l.ts < r.ts
     WHERE l.item_id NOT IN ('POST', 'M')  -- postage and manual adjustments
     GROUP BY 1
),

past_purchases AS (
    SELECT r.line_id,
           COUNT(*) AS times_bought,
           SUM(p.quantity) AS units_bought,
           ARG_MAX(p.unit_pence, p.line_id) / 100.0 AS last_price_paid,
           MAX(p.ts) AS last_bought_at
      FROM requests AS r
      JOIN order_lines AS p
        ON p.customer_id = r.customer_id
       AND p.item_id = r.item_id
       AND p.ts < r.ts
     WHERE p.kind = 'sale'
     GROUP BY 1
),

-- item_daily is built overnight, so only whole days before the order are used.
item_demand AS (
    SELECT r.line_id,
           SUM(CASE WHEN d.day >= CAST(r.ts AS DATE) - 7 THEN d.units ELSE 0 END) AS units_7d,
           SUM(d.units) AS units_28d,
           COUNT(*) AS selling_days_28d,
           MAX(d.buyers) AS peak_buyers_28d,
           STDDEV(d.units) AS units_sd_28d
      FROM requests AS r
      JOIN item_daily AS d
        ON d.item_id = r.item_id
       AND d.market = r.market
       AND d.day BETWEEN CAST(r.ts AS DATE) - 28 AND CAST(r.ts AS DATE) - 1
     GROUP BY 1
),

features AS (
    SELECT r.line_id,
           COALESCE(c.orders_90d, 0) AS orders_90d,
           COALESCE(c.orders_14d, 0) AS orders_14d,
           COALESCE(c.items_90d, 0) AS items_90d,
           COALESCE(c.lines_90d, 0) AS lines_90d,
           COALESCE(c.bulk_lines_90d, 0) AS bulk_lines_90d,
           COALESCE(c.net_spend_90d, 0) AS net_spend_90d,
           COALESCE(c.spend_mtd, 0) AS spend_mtd,
           c.typical_price,
           COALESCE(b.times_bought, 0) AS times_bought,
           b.units_bought / b.times_bought AS usual_quantity,
           b.last_price_paid,
           COALESCE(DATE_DIFF('day', b.last_bought_at, r.ts), 999) AS days_since_bought,
           COALESCE(i.units_7d, 0) AS item_units_7d,
           COALESCE(i.units_28d, 0) AS item_units_28d,
           COALESCE(i.selling_days_28d, 0) AS item_selling_days_28d,
           i.peak_buyers_28d AS item_peak_buyers_28d,
           i.units_sd_28d AS item_units_sd_28d,
           pl.list_pence / 100.0 AS list_price
      FROM requests AS r
      LEFT JOIN customer_history AS c ON c.line_id = r.line_id
      LEFT JOIN past_purchases AS b ON b.line_id = r.line_id
      LEFT JOIN item_demand AS i ON i.line_id = r.line_id
      LEFT JOIN price_list AS pl
        ON pl.item_id = r.item_id
       AND r.ts > pl.valid_from
       AND (r.ts <= pl.valid_to OR pl.valid_to IS NULL)
)

SELECT f.*,
       net_spend_90d / NULLIF(orders_90d, 0) AS order_value_90d,
       bulk_lines_90d / NULLIF(lines_90d, 0) AS bulk_share,
       LN(1 + spend_mtd) AS log_spend_mtd,
       4.0 * item_units_7d / NULLIF(item_units_28d, 0) AS item_momentum,
       list_price - last_price_paid AS price_rise,
       CASE WHEN times_bought >= 2 AND days_since_bought <= 45 THEN 1 ELSE 0 END AS is_staple
  FROM features AS f
