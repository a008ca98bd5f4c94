-- Will a late flight make up ten minutes or more by the time it arrives? One row for each late departure, at pushback.
with flight as (
    select
        r.flight_id,
        r.ts,
        r.origin,
        r.dest,
        r.carrier,
        r.tailnum,
        timezone('America/New_York', timezone('UTC', r.ts)) as local_ts,
        d.dep_delay,
        d.block_minutes,
        coalesce(d.seats, 140) as seats  -- not every tail is in the FAA registry
    from requests r
    join departures d using (flight_id)
),

route as (
    select
        f.flight_id,
        count(l.flight_id) as route_landings_7d,
        avg(l.gain) as route_avg_gain_7d,
        stddev_samp(l.gain) as route_sd_gain_7d,
        median(l.air_minutes) filter (where l.ts >= f.ts - interval 2 day) as route_median_air_2d
    from flight f
    left join landings l
        on l.origin = f.origin
        and l.dest = f.dest
        and l.ts >= f.ts - interval 7 day
        and l.ts < f.ts
    group by 1
),

-- how the airline's other late flights have been doing
airline as (
    select
        f.flight_id,
        count(*) as late_landings,
        sum(case when l.gain >= 10 then 1 else 0 end) as recovered
    from flight f
    join landings l
        on l.carrier = f.carrier
        and l.ts >= f.ts - interval 24 hour
        and l.ts < f.ts
    where l.dep_delay >= 15
    group by 1
),

aircraft as (
    select
        f.flight_id,
        count(l.flight_id) as tail_legs,
        arg_max(l.gain, l.ts) as tail_last_gain,
        date_diff('minute', max(l.ts), f.ts) / 60 as tail_hours_since_landing,
        avg(case when l.ts >= f.ts - interval 14 day then l.gain end) as tail_avg_gain_14d
    from flight f
    left join landings l on l.tailnum = f.tailnum and l.ts < f.ts
    group by f.flight_id, f.ts
),

queue as (
    select
        f.flight_id,
        count(*) as departures_1h,
        count(distinct d.dest) as destinations_1h,
        avg(greatest(d.dep_delay, 0)) as airport_delay_1h
    from flight f
    join departures d
        on d.origin = f.origin
        and d.ts >= f.ts - interval 60 minute
        and d.ts < f.ts
    where d.status = 'departed'
    group by 1
),

cancelled as (
    select f.flight_id, count(*) as n
    from flight f
    join departures d
        on d.origin = f.origin
        and d.ts >= f.ts - (f.local_ts - date_trunc('day', f.local_ts))  -- since midnight in New York
        and d.ts < f.ts
    where d.status = 'cancelled'
    group by 1
),

rain as (
    select f.flight_id, sum(w.precip) as inches
    from flight f
    join weather w
        on w.origin = f.origin
        and w.ts >= f.ts - interval 6 hour
        and w.ts < f.ts
    group by 1
),

joined as (
    select
        f.flight_id,
        f.dep_delay,
        f.seats,
        hour(f.local_ts) as local_hour,
        f.block_minutes - p.air_minutes as slack_minutes,
        route.route_landings_7d,
        route.route_avg_gain_7d,
        route.route_sd_gain_7d,
        route.route_median_air_2d,
        route.route_median_air_2d / p.air_minutes as air_to_plan,
        coalesce(airline.late_landings, 0) as carrier_late_24h,
        (coalesce(airline.recovered, 0) + 2) / (coalesce(airline.late_landings, 0) + 5) as carrier_recovery_rate,
        aircraft.tail_legs,
        aircraft.tail_last_gain,
        aircraft.tail_hours_since_landing,
        aircraft.tail_avg_gain_14d,
        coalesce(queue.departures_1h, 0) as departures_1h,
        coalesce(queue.destinations_1h, 0) as destinations_1h,
        queue.airport_delay_1h,
        coalesce(cancelled.n, 0) as cancelled_today,
        coalesce(w.wind_gust, w.wind_speed) as peak_wind,
        w.visib < 8 as is_hazy,
        coalesce(rain.inches, 0) as rain_6h
    from flight f
    asof left join plans p on p.origin = f.origin and p.dest = f.dest and p.ts < f.ts
    asof left join weather w on w.origin = f.origin and w.ts < f.ts
    left join route on route.flight_id = f.flight_id
    left join airline on airline.flight_id = f.flight_id
    left join aircraft on aircraft.flight_id = f.flight_id
    left join queue on queue.flight_id = f.flight_id
    left join cancelled on cancelled.flight_id = f.flight_id
    left join rain on rain.flight_id = f.flight_id
)

select
    *,
    least(slack_minutes / dep_delay, 3) as slack_cover,
    dep_delay - airport_delay_1h as delay_over_airport,
    (route_avg_gain_7d - 10) / nullif(route_sd_gain_7d, 0) as route_gain_z,
    ln(1 + cancelled_today) as log_cancelled_today
from joined
