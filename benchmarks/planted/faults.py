"""Each kind of fault, with parameters drawn at random. A fault spoils every row; the caller chooses which to keep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from planted.data import DAY, WINDOW, World

AGGREGATES = ["events_14d", "amount_14d"]
ZONES = ["America/New_York", "America/Los_Angeles", "Europe/Berlin", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney"]


@dataclass
class Planted:
    kind: str
    offline: pl.Series
    serving: pl.Series
    detail: str = ""
    by_request: bool = False
    # For a fault that has its own start, or that only exists on all traffic.
    onset: float | None = None
    everywhere: bool = False
    history: pl.DataFrame | None = None

    @property
    def feature(self) -> str:
        return self.offline.name


# The last argument is the feature to spoil, or None to choose one.
Fault = Callable[[World, Generator, str | None], Planted]


def pick(random: Generator, options: list):
    return options[int(random.integers(len(options)))]


def number(world: World, random: Generator, name: str | None) -> pl.Series:
    return world.frame[name or pick(random, [*world.events.reals, *world.events.integers, *AGGREGATES])]


def text(world: World, random: Generator, name: str | None) -> pl.Series:
    return world.frame[name or pick(random, world.events.texts)]


def recent_amounts(world: World) -> pl.Series:
    """The entity's last few amounts."""
    lagged = [pl.col("amount").shift(back).over("entity") for back in range(7)]
    return world.frame.select(recent=pl.concat_list(lagged).list.drop_nulls()).to_series()


def column(world: World, random: Generator, name: str | None) -> pl.Series:
    if name == "recent":
        return recent_amounts(world)
    return world.frame[name or pick(random, [*world.events.reals, *world.events.integers, *world.events.texts])]


def like(values: pl.Series, numbers: np.ndarray) -> pl.Series:
    """Missing where `values` are, and whole if they and the numbers all are."""
    made = pl.Series(values.name, np.where(values.is_null().to_numpy(), np.nan, numbers), nan_to_null=True)
    return made.cast(values.dtype) if values.dtype.is_integer() and (made == made.round()).all() else made


def floats(values: pl.Series) -> np.ndarray:
    return values.cast(pl.Float64).to_numpy()


def absent(world, random, name):
    values = number(world, random, name)
    return Planted("absent", values, values.clear(len(values)), everywhere=True)


def missing(world, random, name):
    values = column(world, random, name)
    return Planted("missing", values, values.clear(len(values)))


def expired(world, random, name):
    values = column(world, random, name)
    lost = pl.Series(random.random(len(values)) < random.uniform(0.3, 0.9))
    return Planted("expired", values.clear(len(values)).zip_with(lost, values), values)


def default(world, random, name):
    values = column(world, random, name)
    if values.dtype == pl.String:
        value = pick(random, ["unknown", "", "N/A", "__fallback__"])
    else:
        mean = values.mean() if values.dtype.is_float() else round(values.mean())
        value = pick(random, [0, 0, -1, -999, mean])
    return Planted("default", values, pl.repeat(value, len(values), dtype=values.dtype, eager=True), repr(value))


def scale(world, random, name):
    values = number(world, random, name)
    factor = pick(random, [100, 0.01, 1000, 0.001, 60, 2, 1.609344, -1, round(float(np.exp(random.normal())), 3)])
    return Planted("scale", values, like(values, floats(values) * factor), str(factor))


def offset(world, random, name):
    values = number(world, random, name)
    gap = pick(random, [1, -1, int(random.integers(2, 50)), round(float(random.normal(0, 20)), 2)])
    return Planted("offset", values, like(values, floats(values) + gap), str(gap))


def timezone(world, random, name):
    zone, moments = pick(random, ZONES), world.frame["ts"]
    form = pick(random, ["event_time", "event_time", "event_hour", "event_date"])
    offline, serving = (
        {"event_time": side, "event_hour": side.dt.hour(), "event_date": side.dt.date()}[form].alias(form)
        for side in (moments.dt.replace_time_zone(None), moments.dt.convert_time_zone(zone).dt.replace_time_zone(None))
    )
    return Planted("timezone", offline, serving, zone)


def precision(world, random, name):
    values = world.frame[name or pick(random, world.events.reals)]
    numbers = floats(values)
    step = 10.0 ** (
        np.floor(np.log10(np.nanstd(numbers[numbers < np.nanquantile(numbers, 0.95)]))) - random.integers(2)
    )
    way = pick(random, ["round", "floor", "float16"])
    coarse = (
        np.minimum(numbers, 6e4).astype(np.float16) if way == "float16" else getattr(np, way)(numbers / step) * step
    )
    return Planted("precision", values, like(values, np.where(numbers > 6e4, numbers, coarse)), f"{way} {step}")


def clipped(world, random, name):
    values = number(world, random, name)
    is_cap = random.random() < 0.7
    limit = values.quantile(random.uniform(0.6, 0.97) if is_cap else random.uniform(0.1, 0.4), "nearest")
    # A limit at the very end of the range would be a default.
    limit = max(limit, values.filter(values > values.min()).min()) if is_cap else limit
    held = (np.minimum if is_cap else np.maximum)(floats(values), limit)
    return Planted("clipped", values, like(values, held), f"{'cap' if is_cap else 'floor'} {limit}")


def transform(world, random, name):
    values = number(world, random, name)
    numbers, power = floats(values), random.uniform(0.3, 0.8)
    ways = {
        "standardised": (numbers - np.nanmean(numbers)) / np.nanstd(numbers),
        "affine": numbers * random.uniform(1.2, 3) + random.uniform(5, 50),
        "log1p": np.sign(numbers) * np.log1p(np.abs(numbers)),
        "power": np.sign(numbers) * np.abs(numbers) ** power,
        "quantile": floats(values.rank("max")) / len(values),
    }
    way = pick(random, list(ways))
    return Planted("transform", values, like(values, ways[way]), way)


def text_format(world, random, name):
    values = text(world, random, name)
    ways = {
        "lower": values.str.to_lowercase(),
        "upper": values.str.to_uppercase(),
        "padded": values + " ",
        "snake": values.str.to_lowercase().str.replace_all(" ", "_"),
        "full width": values.str.replace_all("A", "Ａ"),
    }
    way = pick(random, list(ways))
    return Planted("text_format", values, ways[way], way)


def recoded(world, random, name):
    values = text(world, random, name)
    labels = values.drop_nulls().value_counts().sort("count", values.name, descending=True)[values.name].head(30)
    codes = values.replace_strict(labels, range(len(labels)), default=None, return_dtype=pl.Int64)
    order = random.permutation(len(labels))
    way = "new names" if name else pick(random, ["new names", "shuffled names", "refitted encoder"])
    if way == "refitted encoder":
        return Planted("recoded", codes.alias("code"), codes.replace(range(len(labels)), order), way)
    others = [f"label {code}" for code in order] if way == "new names" else labels[order]
    return Planted("recoded", values, values.replace(labels, others), way)


def swapped(world, random, name):
    values = column(world, random, name)
    events = world.events
    peers = events.texts if values.dtype == pl.String else [*events.reals, *events.integers, *AGGREGATES]
    # A flight's amount is its distance in kilometres, so exchanging those two is just as truly a change of scale.
    others = [peer for peer in peers if peer != values.name and {peer, values.name} != {"amount", "distance"}]
    other = world.frame[pick(random, others)]
    return Planted("swapped", values, other.zip_with(other.is_not_null(), values), other.name)


def misaligned(world, random, name):
    values = column(world, random, name)
    grouped = np.argsort(world.requests, kind="stable")
    way = pick(random, ["shuffled", "reversed"])
    within = random.random(len(values)) if way == "shuffled" else -np.arange(len(values))
    source = np.empty(len(values), int)
    source[grouped] = np.lexsort((within, world.requests))
    return Planted("misaligned", values, values[source], way, by_request=True)


def stale(world, random, name):
    name, lag = name or pick(random, AGGREGATES), pick(random, [600, 3600, 3 * 3600, 6 * 3600, DAY, 2 * DAY, 3 * DAY])
    late = world.aggregate(name, world.times - lag)
    return Planted("stale", world.frame[name], late, f"{lag} s", history=world.history(name))


def frozen(world, random, name):
    name, since = pick(random, AGGREGATES), float(np.quantile(world.times, random.uniform(0.2, 0.7)))
    held = world.aggregate(name, np.minimum(world.times, since))
    history = world.history(name) if random.random() < 0.5 else None
    return Planted("frozen", world.frame[name], held, onset=since, history=history)


def window(world, random, name):
    name, way = name or pick(random, AGGREGATES), pick(random, ["shorter", "longer", "lossy"])
    length = WINDOW * {"shorter": random.uniform(0.25, 0.75), "longer": random.uniform(1.5, 3), "lossy": 1}[way]
    kept = random.random(world.past.height) > (random.uniform(0.1, 0.5) if way == "lossy" else 0)
    history = world.history(name) if random.random() < 0.5 else None
    return Planted("window", world.frame[name], world.aggregate(name, world.times, length, kept), way, history=history)


def leak(world, random, name):
    served, label = world.frame[pick(random, AGGREGATES)], world.frame["label"].to_numpy()
    # Offline also counts the labelled event, and now and then another that came after the request.
    later = label * (random.random(len(label)) < random.uniform(0.7, 1.5)) + (random.random(len(label)) < 0.05)
    future = later.astype(int) * (1 if served.dtype.is_integer() else world.frame["amount"].to_numpy())
    return Planted("leak", served + future, served, everywhere=random.random() < 0.5)


def list_order(world, random, name):
    values, way = recent_amounts(world), pick(random, ["reverse", "sort"])
    return Planted("list_order", values, getattr(values.list, way)(), way)


def list_truncated(world, random, name):
    values, way, length = recent_amounts(world), pick(random, ["head", "tail"]), int(random.integers(2, 6))
    return Planted("list_truncated", values, getattr(values.list, way)(length), f"{way} {length}")


def embedding(world, random, name):
    table = random.normal(size=(world.entities.max() + 1, pick(random, [8, 16, 32])))
    noise = 10 ** random.uniform(-1.5, 1)
    offline, serving = (
        pl.Series("vector", (side / np.linalg.norm(side, axis=1, keepdims=True))[world.entities]).arr.to_list()
        for side in (table, table + noise * random.normal(size=table.shape))
    )
    return Planted("embedding", offline, serving, f"noise {noise:.2g}")


def noise(world, random, name):
    values = number(world, random, name)
    size = 10 ** random.uniform(-2.5, 0) * np.nanstd(floats(values))
    errors = random.normal(0, size, len(values))
    errors = np.round(errors * max(1, 1 / size)) if values.dtype.is_integer() else errors
    return Planted("unexplained", values, like(values, floats(values) + errors), f"{size:.2g}")


def relative_noise(world, random, name):
    values = number(world, random, name)
    factors = np.exp(random.normal(0, 10 ** random.uniform(-3, -0.3), len(values)))
    return Planted("unexplained", values, like(values, floats(values) * factors))


def surcharge(world, random, name):
    values = number(world, random, name)
    extra = random.exponential(10 ** random.uniform(-1.5, 0) * np.nanstd(floats(values)), len(values))
    return Planted("unexplained", values, like(values, floats(values) + extra))


def other_row(world, random, name):
    values = column(world, random, name)
    drawn = values.drop_nulls().sample(len(values), with_replacement=True, seed=int(random.integers(2**31)))
    return Planted("unexplained", values, drawn.zip_with(values.is_not_null(), values))


def garbled(world, random, name):
    values = text(world, random, name)
    return Planted("unexplained", values, values + pl.Series(random.integers(0, 1000, len(values))).cast(pl.String))


FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (
        absent, missing, expired, default, scale, offset, timezone, precision, clipped, transform, text_format, recoded,
        swapped, misaligned, stale, frozen, window, leak, list_order, list_truncated, embedding,
    )
}  # fmt: skip
UNLISTED: dict[str, Fault] = {fault.__name__: fault for fault in (noise, relative_noise, surcharge, other_row, garbled)}


def mixture(world: World, random: Generator) -> tuple[list[str], str]:
    """Two kinds that can strike one feature, and that feature."""
    anywhere = ["missing", "default", "swapped", "misaligned"]
    numeric = [*anywhere, "scale", "offset", "clipped", "transform"]
    families = [
        ([*numeric, "precision"], world.events.reals),
        (numeric, world.events.integers),
        ([*(kind for kind in numeric if kind != "swapped"), "stale", "window"], AGGREGATES),
        ([*anywhere, "text_format", "recoded"], world.events.texts),
        (["missing", "list_order", "list_truncated"], ["recent"]),
    ]
    kinds, features = families[int(random.choice(len(families), p=[0.35, 0.15, 0.2, 0.2, 0.1]))]
    return [str(kind) for kind in random.choice(kinds, 2, replace=False)], pick(random, features)
