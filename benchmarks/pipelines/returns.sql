-- Will the customer cancel something in the next two weeks? One row for each order, at checkout.
SELECT
  *,
  spend_30d / NULLIF(orders_30d, 0) AS avg_order_30d,
  cancellations_90d / (orders_90d + 1) AS cancel_rate_90d,
  LN(1 + spend_30d) AS log_spend_30d,
  total / NULLIF(largest_order_90d, 0) AS total_to_largest,
  orders_ever >= 5 AS is_regular
FROM (
  SELECT
    r.invoice,
    this.total,
    this.units / this.line_count AS units_per_line,
    (SELECT COUNT(*) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale'
        AND i.ts < r.ts AND i.ts >= r.ts - INTERVAL '30 days') AS orders_30d,
    (SELECT COALESCE(SUM(i.total), 0) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale'
        AND i.ts < r.ts AND i.ts >= r.ts - INTERVAL '30 days') AS spend_30d,
    (SELECT COUNT(*) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale'
        AND i.ts < r.ts AND i.ts >= r.ts - INTERVAL '90 days') AS orders_90d,
    (SELECT MAX(i.total) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale'
        AND i.ts < r.ts AND i.ts >= r.ts - INTERVAL '90 days') AS largest_order_90d,
    (SELECT COUNT(*) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'cancellation'
        AND i.ts < r.ts AND i.ts >= r.ts - INTERVAL '90 days') AS cancellations_90d,
    (SELECT COUNT(*) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale' AND i.ts < r.ts) AS orders_ever,
    (SELECT COUNT(*) FROM invoices i
      WHERE i.customer_id = r.customer_id
        AND i.ts < r.ts AND i.ts >= DATE_TRUNC('day', r.ts)) AS invoices_today,
    (SELECT DATE_DIFF('day', MAX(i.ts), r.ts) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale' AND i.ts < r.ts) AS days_since_order,
    (SELECT AVG(i.line_count) FROM invoices i
      WHERE i.customer_id = r.customer_id AND i.kind = 'sale' AND i.ts < r.ts) AS usual_line_count,
    COALESCE((SELECT t.tier FROM tiers t
      WHERE t.customer_id = r.customer_id AND t.ts < r.ts
      ORDER BY t.ts DESC LIMIT 1), 0) AS tier
  FROM requests r
  JOIN invoices this ON this.invoice = r.invoice
) AS base
