"""Finding the candidates, alone or a few together, that come nearest to one feature's served values."""

from collections.abc import Iterable, Sequence

import numpy as np

from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.edits.candidates import Candidate, Family, Proposal, kind_of
from skewcheck.diagnose.edits.text import Patch
from skewcheck.diagnose.edits.trials import TrialOutcome, Trials

# A bug may be confined to some requests, so breaking a right row counts for less than missing a wrong one.
BROKEN_WEIGHT = 0.3
# What a further edit must earn, in rows; and a further place, which only breaks ties.
EXTRA_EDIT_COST, PATCH_COST = 3, 0.02
MOST_EDITS, MOST_TUNED, TUNING_ROUNDS, VALUES_PER_GAP = 3, 4, 7, 3
BEAM, MOST_PAIRS, MOST_REFINED = 12, 32, 8
# A number is tuned if some value of it does better than this; the unedited query scores 1.
LEAST_PROMISE = 0.9
# An edit is built on if it comes this near, where the unedited query is at 0.5, or changes just the wrong rows.
HALFWAY, SAME_ROWS, FEWEST_RIGHT = 0.3, 0.9, 10
# A candidate passes on a handful of rows if it gives this share of their wrong values.
PASSING_SHARE = 0.5
# The kinds that have many candidates. They wait until the others have shown which topic is likeliest.
NUMEROUS = (
    "batch",
    "window_start",
    "cap",
    "reset",
    "restart",
    "frozen",
    "window_added",
    "filter_added",
    "column",
    "clip",
)

# Candidates made together.
Combination = tuple[Candidate, ...]


def patches_of(edits: Iterable[Candidate]) -> list[Patch]:
    return [patch for edit in edits for patch in edit.patches]


def cost_of(edits: Combination) -> float:
    return sum(edit.cost + PATCH_COST * len(edit.patches) for edit in edits) + EXTRA_EDIT_COST * (len(edits) - 1)


class FeatureSearch:
    """Scores combinations on the rows in `seen`, and remembers every one that it has tried."""

    def __init__(self, trials: Trials, feature: str, seen: np.ndarray | None = None) -> None:
        self.trials, self._feature, self.original = trials, feature, trials.original[feature]
        usable = trials.usable(feature) if seen is None else trials.usable(feature) & seen
        self.wrong, self.right = usable & ~self.original.same, usable & self.original.same
        self.rows = trials.rows
        self._weights = self.wrong + BROKEN_WEIGHT * self.right
        comparison = trials.space.comparison
        served = comparison.sample.serving[feature].gather(trials.rows)
        is_ordered = comparison.offline.unique.types[feature].ordered
        self.served = as_numbers(served) if is_ordered else np.full(len(served), np.nan)
        gaps = np.abs(self.served - self.original.value)
        is_gap = self.wrong & (gaps > 0) & np.isfinite(gaps)
        # Each row's error is judged against its own error offline, so that no large value decides alone.
        self._scale = np.where(is_gap, gaps, np.median(gaps[is_gap]) if is_gap.any() else 1)
        self._families: set[tuple[Combination, Family]] = set()
        # The same search on a few of the rows, where that is much cheaper.
        self.handful: FeatureSearch | None = None
        self.tried: dict[Combination, TrialOutcome] = {(): self.original}

    def run(self, combinations: Iterable[Combination]) -> None:
        new = [edits for edits in dict.fromkeys(combinations) if edits not in self.tried]
        for edits, outcomes in zip(new, self.trials.run([patches_of(edits) for edits in new]), strict=True):
            if outcomes:
                self.tried[edits] = outcomes[self._feature]

    def misses(self, edits: Combination) -> float:
        return float(self._weights @ ~self.tried[edits].same)

    def fixed_share(self, edits: Combination) -> float:
        return float(self.tried[edits].same[self.wrong].mean())

    def ranked(self) -> list[Combination]:
        """Returns what was tried, from the one that leaves the fewest rows wrong."""
        return sorted(filter(None, self.tried), key=lambda edits: self.misses(edits) + cost_of(edits))

    def explore(self, topics: Sequence[Sequence[Proposal]], breadth: int, known: Combination = ()) -> None:
        """Tries proposals, which come by topic. Once one fits, only its own topic is searched further for rivals.

        `known` are the edits that other features need, to lines which this one shares.
        """
        self.run([known])
        if known in self.tried and self._distance(known) < self._distance(()):
            self.try_simplest(topics, breadth, known)
            if self._is_solved():
                return
        self.try_simplest(topics, breadth)
        nearest = sorted((edits for edits in self.tried if len(edits) == 1), key=self._promise)
        rank = {edits[0].family or edits[0]: place for place, edits in reversed([*enumerate(nearest)])}
        for place, topic in enumerate(
            sorted(topics, key=lambda topic: min((rank.get(each, np.inf) for each in topic), default=np.inf))
        ):
            # A capped value may come from a cap on the events.
            if place and breadth == 1 and self._is_solved() and self.ranked()[0][0].difference.kind != "clip":
                break
            self._try(topic, breadth)
        for size in range(1, MOST_EDITS):
            if self._is_solved() or not self._combine(size, breadth):
                break
        for base in self._halfway():
            if not self._is_solved():
                self.try_simplest(topics, breadth, base)

    def try_simplest(self, topics: Sequence[Sequence[Proposal]], breadth: int = 1, base: Combination = ()) -> None:
        self._try([each for topic in topics for each in topic if kind_of(each) not in NUMEROUS], breadth, base)

    def _try(self, proposals: Sequence[Proposal], breadth: int, base: Combination = ()) -> None:
        """Runs each proposal on top of `base`, and tunes the most promising numbers."""
        families = [each for each in proposals if isinstance(each, Family) and (base, each) not in self._families]
        self._families.update((base, family) for family in families)
        singles = [each for each in proposals if isinstance(each, Candidate)]
        singles += [family.at(value) for family in families for value in family.coarse]
        self._run_likeliest([(*base, edit) for edit in singles if not any(_clash(edit, other) for other in base)], base)
        for edits in self._promising(base)[: MOST_TUNED // 2 if self._is_solved() else MOST_TUNED * breadth]:
            if edits[-1].family in families:
                self.tune(edits, len(base))
        rough = [(*base, edit) for edit in singles if edit.refined and (*base, edit) in self.tried]
        near = [edits for edits in sorted(rough, key=self._distance) if self._distance(edits) < HALFWAY]
        if near and not self._is_solved():
            self._try([edits[-1].refined for edits in near[:MOST_REFINED] if edits[-1].refined], breadth, base)

    def _run_likeliest(self, combinations: Sequence[Combination], base: Combination) -> None:
        """Runs those that do well on the handful, and the others only if nothing fits."""
        # Where the first try found nothing, most likely all will be needed.
        if (handful := self.handful) and (len(handful.tried) == 1 or self._is_solved()):
            handful.run([base, *combinations])
            passed = (e for e in combinations if e in handful.tried and handful.fixed_share(e) >= PASSING_SHARE)
            self.run([*passed, *handful._promising(base)[:MOST_TUNED]])
            if self._is_solved():
                return
        self.run(combinations)

    def _promising(self, base: Combination) -> list[Combination]:
        """Returns the best try of each family that is worth tuning on top of `base`, the most promising first."""
        found: dict[Family, Combination] = {}
        for edits in sorted((edits for edits in self.tried if edits and edits[:-1] == base), key=self._promise):
            if edits[-1].family and self._promise(edits) < LEAST_PROMISE:
                found.setdefault(edits[-1].family, edits)
        return list(found.values())

    def _halfway(self) -> list[Combination]:
        """The edits that may be half of the answer: the nearest, and the one that changes just the wrong rows."""
        singles = [edits for edits in self.ranked() if len(edits) == 1]

        def overlap(edits: Combination) -> float:
            changed = self.tried[edits].changed
            return float((changed & self.wrong).sum() / (self.wrong.sum() + (changed & self.right).sum()))

        nearest = [edits for edits in singles if self._distance(edits) < HALFWAY]
        same_rows = [e for e in singles if self.right.sum() >= FEWEST_RIGHT and overlap(e) >= SAME_ROWS]
        return list(dict.fromkeys(min(each, key=self._distance) for each in (nearest, same_rows) if each))

    def tune(self, edits: Combination, place: int) -> Combination:
        """Searches one candidate's number with the others fixed, and returns the best combination."""
        if not (family := edits[place].family):
            return edits
        before, after = edits[:place], edits[place + 1 :]

        def known() -> dict[float, Combination]:
            found = {
                other[place].parameter: other
                for other in self.tried
                if len(other) == len(edits)
                and other[place].family is family
                and other[:place] + other[place + 1 :] == before + after
            }
            is_known = family.original is not None and before + after in self.tried
            return found | ({family.original: before + after} if family.original is not None and is_known else {})

        if len(known()) < 3:
            nearest = sorted(family.coarse, key=lambda value: abs(value - edits[place].parameter))[:4]
            self.run([before + after, *((*before, family.at(value), *after) for value in nearest)])
        for round_ in range(TUNING_ROUNDS):
            points = known()
            values = sorted(points)
            if not values:
                return edits
            best = min(values, key=lambda value: (round(self._distance(points[value]), 9), cost_of(points[value])))
            is_lost = round_ >= 3 and self._distance(points[best]) > 0.6 * self._distance(
                before + after if before + after in self.tried else ()
            )
            # What an edit with no number to tune leaves of a solved feature is noise.
            plain = [self.misses(other) for other in self.tried if not any(edit.family for edit in other)]
            if is_lost or self.misses(points[best]) <= (min(plain) if self._is_few(min(plain)) else 0):
                break
            level = [
                value for value in values if np.isclose(self._distance(points[value]), self._distance(points[best]))
            ]
            gaps = _gaps_around(values, level[0], level[-1])
            if not (finer := [value for gap in gaps for value in family.between(*gap, values, VALUES_PER_GAP)]):
                break
            self.run((*before, family.at(value), *after) for value in finer)
        tuned = [other for other in known().values() if len(other) == len(edits)]
        return min(tuned, key=lambda other: (self.misses(other) + cost_of(other), self._distance(other)), default=edits)

    def _is_solved(self) -> bool:
        ranked = self.ranked()
        return bool(ranked) and self._is_few(self.misses(ranked[0]))

    def _is_few(self, misses: float) -> bool:
        return bool(misses <= 0.03 * self.wrong.sum())

    def _combine(self, size: int, breadth: int) -> bool:
        """Tries one more edit on top of the best of this size, and returns whether that helped.

        Which pairs to run is guessed by adding, or multiplying, what each part does alone.
        """
        singles = _unlike([edits for edits in self.ranked() if len(edits) == 1], self.tried)
        firsts = _unlike(sorted((edits for edits in self.tried if len(edits) == size), key=self._distance), self.tried)
        firsts = list(
            dict.fromkeys([*firsts[: BEAM * breadth], *(edits for edits in self.ranked()[:3] if len(edits) == size)])
        )
        if not (firsts and singles):
            return False
        best = self._distance(firsts[0])
        alone = TrialOutcome(*map(np.array, zip(*(self.tried[edits] for edits in singles), strict=True)))
        guesses = []
        for first in firsts:
            own, base = self.tried[first], self.original.value
            distances = []
            for both in (own.value + alone.value - base, own.value * alone.value / base):
                value = np.where(alone.changed, np.where(own.changed, both, alone.value), own.value)
                same = np.where(alone.changed, alone.same & ~own.changed, own.same) | np.isclose(value, self.served)
                distances.append(self._distances(same, value))
            for second, distance in zip(singles, np.min(distances, axis=0), strict=True):
                if distance < 0.95 * best and not any(_clash(edit, second[0]) for edit in first):
                    guesses.append((distance, tuple(sorted((*first, *second), key=lambda edit: edit.patches))))
        chosen = list(dict.fromkeys(edits for _, edits in sorted(guesses, key=lambda guess: guess[0])))[
            : MOST_PAIRS * breadth
        ]
        self.run(chosen)
        better = [edits for edits in chosen if edits in self.tried and self._distance(edits) < 0.9 * best]
        for edits in _unlike(sorted(better, key=self._distance), self.tried)[: 3 * breadth]:
            for place in [*range(len(edits)), 0] if self.misses(edits) else ():
                edits = self.tune(edits, place)
        return any(len(edits) > size and self._distance(edits) < 0.6 * min(best, 0.5) for edits in self.tried)

    def _promise(self, edits: Combination) -> float:
        """Lower is better. A number that overshoots still moves the wrong values the right way."""
        before = edits[:-1] if edits[:-1] in self.tried else ()
        outcome, base = self.tried[edits], self.tried[before]
        towards = np.sign((outcome.value - base.value) * (self.served - base.value))
        agrees = np.where(outcome.same, 1, np.nan_to_num(towards))[self.wrong & ~base.same]
        nearness = min(self._distance(edits) / (self._distance(before) or 1), 1.2)
        return float(nearness - 0.5 * agrees.sum() / max(len(agrees), 1))

    def _distance(self, edits: Combination) -> float:
        return float(self._distances(self.tried[edits].same, self.tried[edits].value))

    def _distances(self, same: np.ndarray, value: np.ndarray) -> np.ndarray:
        """From 0 where all is reproduced, through 0.5 for the unedited query. Unlike a match rate, it has a slope."""
        gaps = np.abs(value - self.served)
        rows = np.where(same, 0, np.nan_to_num(gaps / (gaps + self._scale), nan=0.5))
        return np.asarray(rows @ self._weights / max(self.wrong.sum(), 1))


def _gaps_around(values: Sequence[float], first: float, last: float) -> list[tuple[float, float]]:
    """The ranges on both sides of the best values so far. Beyond the ends of the sorted values, they go further out."""
    width = (values[-1] - values[0]) / max(len(values) - 1, 1)
    low = max((value for value in values if value < first), default=first - 2 * width)
    high = min((value for value in values if value > last), default=last + 2 * width)
    return [(max(low, 0) if values[0] >= 0 else low, first), (last, high)]


def _unlike(combinations: Iterable[Combination], tried: dict[Combination, TrialOutcome]) -> list[Combination]:
    """Those that change something, and only the first of any that give the same values."""
    firsts: dict[bytes, Combination] = {}
    for edits in combinations:
        if tried[edits].changed.any():
            firsts.setdefault(tried[edits].value.round(6).tobytes(), edits)
    return list(firsts.values())


def _clash(one: Candidate, other: Candidate) -> bool:
    return one == other or (one.family is not None and one.family is other.family)
