-- The offline pipeline: what was known an hour before each flight was due to leave.
with running as (
    select
        origin,
        departed_at,
        sum(count(*)) over earlier as flights,
        sum(sum(dep_delay)) over earlier as minutes
    from departures
    group by origin, departed_at
    window earlier as (partition by origin order by departed_at)
)

select
    r.flight_id,
    s.carrier,
    s.origin,
    s.distance,
    hour(timezone('America/New_York', s.scheduled_at)) as departure_hour,
    p.seats,
    2013 - p.year as plane_age,
    w.temp as temperature,
    w.humid as humidity,
    w.wind_speed,
    w.visib as visibility,
    w.precip as precipitation,
    -- The mean delay of the airport's departures in the last two hours.
    (latest.minutes - coalesce(before.minutes, 0)) / nullif(latest.flights - coalesce(before.flights, 0), 0)
        as airport_delay_2h
from requests r
join schedule s on s.flight_id = r.flight_id
left join planes p on p.tailnum = s.tailnum
asof left join weather w on w.origin = s.origin and w.observed_at <= r.ts
asof left join running latest on latest.origin = s.origin and latest.departed_at <= r.ts
asof left join running before on before.origin = s.origin and before.departed_at <= r.ts - interval 2 hours
