-- Will this flight leave late? One row for each flight, half an hour before it is due out.
with plane as (
    select
        r.flight_id,
        count(*) filter (where d.ts >= r.ts - interval 7 day) as flights_7d,
        sum(d.distance) filter (where d.ts >= r.ts - interval 7 day) as miles_7d,
        max(d.dep_delay) filter (where d.ts >= r.ts - interval 7 day) as max_delay_7d,
        count(*) as flights_30d,
        count(*) filter (where d.dep_delay > 15) as late_30d,
        avg(d.dep_delay) as avg_delay_30d,
        count(distinct d.dest) as dests_30d
    from requests r
    join departures d
        on d.tailnum = r.tailnum
        and d.ts < r.ts
        and d.ts >= r.ts - interval 30 day
    where d.status = 'departed'
    group by r.flight_id
),

airline as (
    select
        r.flight_id,
        count(*) filter (where d.status = 'departed' and d.ts >= r.ts - interval 3 hour) as departures_3h,
        avg(d.dep_delay) filter (where d.ts >= r.ts - interval 3 hour) as avg_delay_3h,
        count(*) filter (where d.status = 'cancelled') as cancelled_24h
    from requests r
    join departures d
        on d.origin = r.origin
        and d.carrier = r.carrier
        and d.ts < r.ts
        and d.ts >= r.ts - interval 24 hour
    group by r.flight_id
),

route as (
    select r.flight_id, avg(d.dep_delay) as avg_delay_7d, stddev_samp(d.dep_delay) as delay_sd_7d
    from requests r
    join departures d
        on d.origin = r.origin
        and d.dest = r.dest
        and d.ts < r.ts
        and d.ts >= r.ts - interval 7 day
    group by r.flight_id
),

sky as (
    select r.flight_id, max(w.wind_speed) as wind_6h, avg(w.humid) as humidity_6h
    from requests r
    join weather w on w.origin = r.origin and w.ts < r.ts and w.ts >= r.ts - interval 6 hour
    group by r.flight_id
)

select
    r.flight_id,
    hour(r.ts) as hour_utc,
    isodow(r.ts) as weekday,
    coalesce(p.flights_7d, 0) as plane_flights_7d,
    coalesce(p.miles_7d, 0) as plane_miles_7d,
    p.max_delay_7d as plane_max_delay_7d,
    coalesce(p.flights_30d, 0) as plane_flights_30d,
    coalesce(p.late_30d, 0) as plane_late_30d,
    p.avg_delay_30d as plane_avg_delay_30d,
    coalesce(p.dests_30d, 0) as plane_dests_30d,
    coalesce(a.departures_3h, 0) as airline_departures_3h,
    a.avg_delay_3h as airline_avg_delay_3h,
    coalesce(a.cancelled_24h, 0) as airline_cancelled_24h,
    t.avg_delay_7d as route_avg_delay_7d,
    t.delay_sd_7d as route_delay_sd_7d,
    s.wind_6h,
    s.humidity_6h,
    2013 - f.year as plane_age,
    p.late_30d / p.flights_30d as plane_late_share,
    ln(1 + coalesce(p.miles_7d, 0)) as log_plane_miles_7d,
    coalesce(a.avg_delay_3h > 20, false) as airline_is_behind,
    a.avg_delay_3h - t.avg_delay_7d as delay_above_usual
from requests r
left join plane p using (flight_id)
left join airline a using (flight_id)
left join route t using (flight_id)
left join sky s using (flight_id)
left join fleet f on f.tailnum = r.tailnum
