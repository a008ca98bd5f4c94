-- Will this flight spend 35 minutes or more taxiing? Scored an hour before it is due out.
-- The route's history comes from the daily rollup, so it covers whole New York days up to yesterday.
WITH scored AS (
    SELECT *, CAST(ts - INTERVAL 5 HOUR AS DATE) AS local_day
    FROM requests
),

route_days AS (
    SELECT
        origin,
        dest,
        CAST(ts - INTERVAL 5 HOUR AS DATE) AS local_day,
        COUNT(*) AS legs,
        COUNT(taxi_minutes) AS timed_legs,
        SUM(taxi_minutes) AS taxi_total,
        MAX(taxi_minutes) AS taxi_worst,
        SUM(CASE WHEN taxi_minutes >= 35 THEN 1 ELSE 0 END) AS slow_legs
    FROM legs
    WHERE status = 'arrived'
    GROUP BY 1, 2, 3
),

route AS (
    SELECT
        s.flight_id,
        COALESCE(SUM(d.legs), 0) AS route_legs_14d,
        COALESCE(SUM(d.slow_legs), 0) AS route_slow_14d,
        SUM(d.taxi_total) / SUM(d.timed_legs) AS route_taxi_14d,
        MAX(d.taxi_worst) AS route_worst_taxi_14d,
        MAX(CASE WHEN d.local_day = s.local_day - 1 THEN d.taxi_total / d.timed_legs END) AS route_taxi_yesterday
    FROM scored s
    LEFT JOIN route_days d
        ON d.origin = s.origin
        AND d.dest = s.dest
        AND d.local_day BETWEEN s.local_day - 14 AND s.local_day - 1
    GROUP BY s.flight_id
),

far_end AS (
    SELECT
        s.flight_id,
        COUNT(CASE WHEN l.status = 'arrived' THEN l.ts END) AS dest_arrivals_24h,
        COUNT(CASE WHEN l.status = 'cancelled' THEN l.ts END) AS dest_cancelled_24h,
        MEDIAN(l.arr_delay) AS dest_median_delay_24h,
        COUNT(DISTINCT CASE WHEN l.ts >= s.ts - INTERVAL 4 HOUR THEN l.carrier END) AS dest_carriers_4h,
        AVG(CASE WHEN l.ts >= s.ts - INTERVAL 4 HOUR THEN l.taxi_minutes END) AS dest_taxi_4h
    FROM scored s
    JOIN legs l
        ON l.dest = s.dest
        AND l.ts >= s.ts - INTERVAL 24 HOUR
        AND l.ts < s.ts
    GROUP BY s.flight_id
),

airframe AS (
    SELECT
        s.flight_id,
        COUNT(*) AS plane_legs_10d,
        SUM(p.air_time) AS plane_air_minutes_10d,
        ARG_MAX(p.arr_delay, p.ts) AS plane_last_delay,
        DATE_DIFF('minute', MAX(p.ts), s.ts) AS plane_idle_minutes
    FROM scored s
    JOIN legs p
        ON p.tailnum = s.tailnum
        AND p.ts >= s.ts - INTERVAL 10 DAY
        AND p.ts < s.ts
    WHERE p.status = 'arrived'
    GROUP BY s.flight_id, s.ts
),

conditions AS (
    SELECT
        origin,
        ts,
        temp AS temp_f,
        visib AS visibility,
        COALESCE(wind_gust, wind_speed) AS peak_wind,
        SUM(precip) OVER (PARTITION BY origin ORDER BY ts ROWS BETWEEN 5 PRECEDING AND CURRENT ROW) AS precip_6h,
        pressure - LAG(pressure, 3) OVER (PARTITION BY origin ORDER BY ts) AS pressure_change_3h
    FROM weather
)

SELECT
    s.flight_id,
    route.* EXCLUDE (flight_id),
    COALESCE(f.dest_arrivals_24h, 0) AS dest_arrivals_24h,
    COALESCE(f.dest_cancelled_24h, 0) AS dest_cancelled_24h,
    COALESCE(f.dest_carriers_4h, 0) AS dest_carriers_4h,
    f.dest_median_delay_24h,
    f.dest_taxi_4h,
    COALESCE(a.plane_legs_10d, 0) AS plane_legs_10d,
    COALESCE(a.plane_air_minutes_10d, 0) AS plane_air_minutes_10d,
    a.plane_last_delay,
    a.plane_idle_minutes,
    c.temp_f,
    c.visibility,
    c.peak_wind,
    c.precip_6h,
    c.pressure_change_3h,
    t.block_minutes,
    t.weekly_flights,
    route.route_slow_14d / NULLIF(route.route_legs_14d, 0) AS route_slow_share,
    f.dest_taxi_4h - route.route_taxi_14d AS taxi_above_usual,
    a.plane_air_minutes_10d / a.plane_legs_10d AS plane_minutes_per_leg,
    100 * route.route_taxi_14d / t.block_minutes AS taxi_percent_of_block,
    CASE WHEN c.temp_f <= 36 AND c.precip_6h > 0 THEN 1 ELSE 0 END AS needs_deicing
FROM scored s
JOIN route ON route.flight_id = s.flight_id
LEFT JOIN far_end f ON f.flight_id = s.flight_id
LEFT JOIN airframe a ON a.flight_id = s.flight_id
ASOF LEFT JOIN conditions c ON c.origin = s.origin AND c.ts < s.ts
LEFT JOIN timetable t
    ON t.carrier = s.carrier
    AND t.origin = s.origin
    AND t.dest = s.dest
    AND s.ts >= t.valid_from
    AND s.ts < t.valid_to
