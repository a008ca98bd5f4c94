"""Why a feature does not pass, where its mismatch rate alone does not say so. Each is a clause that quotes no cell."""

from skewcheck.common.text import number, percent
from skewcheck.result.feature import Subset, Uncompared

NO_VALUES = "it has no value on either side, so nothing was compared"

_SUBSETS = {
    "positive_label": "the positive-label rows",
    "uncommon_offline": "the rows where offline is neither missing nor its commonest value",
    "present_offline": "the rows where offline has a value",
    "slice": "the rows in its slice",
    "period": "the rows in that period",
    "since_onset": "the rows since its onset",
}
_FIGURES = {
    "ks": "KS distance",
    "wasserstein": "Wasserstein distance",
    "psi": "PSI",
    "js": "Jensen-Shannon distance",
    "linf": "L-infinity distance",
    "missing_rate_serving": "missing rate in serving",
    "unseen_rate": "share of unseen categories",
}
_LACKING = {
    "not_in_serving": "serving never logs it",
    "not_in_offline": "offline lacks it",
    "on_neither_side": "neither side has it",
}


def uncompared(why: Uncompared, read_by_model: bool) -> str:
    if why.kind == "type_clash":
        return why.detail
    named = "the rules name it, but " if why.kind == "on_neither_side" else ""
    wanted = "the model reads it, but " if read_by_model else named
    return ". ".join(filter(None, [wanted + _LACKING[why.kind], why.detail.removesuffix(".")]))


def dense(subset: Subset) -> str:
    return f"it is wrong on {percent(min(subset.mismatches / subset.rows, 1))} of {_SUBSETS[subset.kind]}"


def over_limit(figure: str, measured: float | None, limit: float) -> str:
    shown = "" if measured is None else f"{number(measured)}, "
    return f"its {_FIGURES[figure]} is {shown}over the limit of {number(limit)}"


def infinite(figure: str) -> str:
    return f"its {_FIGURES[figure]} is infinite"


def stored_as_text(side: str, is_boolean: bool) -> str:
    text, other = ("in serving", "offline") if side == "serving" else ("offline", "in serving")
    held = "a boolean" if is_boolean else "a number"
    return f"it is text {text} and {held} {other}, which the model may take for different values"
