/* Will this flight land late? Scored an hour before it is due out. */
with

stg_landings as (

    select
        ts as landed_at
        , tailnum
        , dest
        , carrier
        , arr_delay as minutes_late
        , air_time
    from landings
    where distance >= 250  -- shuttles keep their own timetable

)

, timeline as (

    select dest, landed_at as happened_at, null as flight_id, minutes_late from stg_landings
    union all
    select dest, ts, flight_id, null from requests

)

, destination as (

    select
        flight_id
        , count(minutes_late) over half_day as dest_landings_12h
        , avg(minutes_late) over half_day as dest_delay_12h
        , count(minutes_late) over three_days as dest_landings_3d
        , sum(case when minutes_late >= 30 then 1 else 0 end) over three_days as dest_late_3d
        , avg(minutes_late) over three_days as dest_delay_3d
    from timeline
    window
        half_day as (
            partition by dest order by happened_at
            range between interval 12 hours preceding and interval 1 second preceding
        )
        , three_days as (
            partition by dest order by happened_at
            range between interval 3 days preceding and interval 1 second preceding
        )
    qualify flight_id is not null

)

, legs as (

    select
        requests.flight_id
        , stg_landings.minutes_late
        , stg_landings.air_time
        , date_diff('second', stg_landings.landed_at, requests.ts) / 86400.0 as days_ago
        , row_number() over (partition by requests.flight_id order by stg_landings.landed_at desc) as recency
    from requests
    inner join stg_landings
        on requests.tailnum = stg_landings.tailnum
        and stg_landings.landed_at between requests.ts - interval 14 days and requests.ts - interval 1 second

)

, aircraft as (

    select
        flight_id
        , count(*) as legs_14d
        , sum(air_time) / 60.0 as hours_flown_14d
        , max(case when recency = 1 then minutes_late end) as last_leg_delay
        , avg(case when recency <= 3 then minutes_late end) as recent_legs_delay
        , quantile_cont(minutes_late, 0.9) as bad_leg_delay
        , sum(minutes_late * pow(0.5, days_ago / 3)) as decayed_delay
    from legs
    group by 1

)

, joined as (

    select
        requests.flight_id
        , hour(requests.ts - interval 4 hours) as local_hour
        , destination.dest_landings_12h
        , destination.dest_delay_12h
        , destination.dest_landings_3d
        , ifnull(destination.dest_late_3d, 0) as dest_late_3d
        , destination.dest_delay_3d
        , ifnull(aircraft.legs_14d, 0) as legs_14d
        , ifnull(aircraft.hours_flown_14d, 0) as hours_flown_14d
        , aircraft.last_leg_delay
        , aircraft.recent_legs_delay
        , aircraft.bad_leg_delay
        , ifnull(aircraft.decayed_delay, 0) as decayed_delay
        , (report.temp - 32) / 1.8 as celsius
        , report.visib as visibility
        , fleet.seats
    from requests
    inner join destination on requests.flight_id = destination.flight_id
    left join aircraft on requests.flight_id = aircraft.flight_id
    left join fleet on requests.tailnum = fleet.tailnum
    left join lateral (
        select temp, visib from weather
        where weather.origin = requests.origin and weather.ts < requests.ts
        order by weather.ts desc
        limit 1
    ) as report on true

)

select
    *
    , (dest_late_3d + 2) / (dest_landings_3d + 10) as dest_late_rate
    , dest_delay_12h - dest_delay_3d as dest_worsening
    , hours_flown_14d / greatest(legs_14d, 1) as hours_per_leg
    , sqrt(hours_flown_14d) as wear
    , local_hour between 15 and 20 as is_evening_rush
    , case when celsius >= 28 then 'hot' when celsius >= 20 then 'warm' else 'cool' end as heat
from joined
