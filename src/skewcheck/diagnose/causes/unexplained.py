"""What can still be said of mismatches that no cause fits."""

import numpy as np

from skewcheck.compare.arrays import distinct
from skewcheck.diagnose.causes.base import ORDERED, Detector
from skewcheck.diagnose.pairs import Pairs
from skewcheck.result.diagnosis import Cause

FEWEST_FOR_A_PATTERN = 12
_ADVICE = "Export the rows with `skewcheck explain`, and trace one of them through both pipelines."
# For a slot of a vector that is known to differ, though not why.
UNEXPLAINED = Detector("unexplained", lambda _: None, "differs in one slot", _ADVICE, is_pattern=True)


def unexplained(pairs: Pairs, may_leak: bool, sensitive: bool) -> Cause:
    """Returns a cause that names nothing, with what is true of all the pairs."""
    lag, advice = pairs.skew.lag, [_ADVICE]
    sentences = ["No known cause fits" + (", nor any lag up to a week" if lag and lag.seconds is None else "")]
    headline, observation = _observation(pairs, sensitive) if len(pairs) >= FEWEST_FOR_A_PATTERN else ("", "")
    sentences += filter(None, [observation])
    if pairs.skew.is_rank:
        advice.insert(0, "It is a rank within its request: compare what is ranked, and how ties are treated.")
    if may_leak:
        sentences.append("The difference correlates with the label, though too weakly to confirm a leak")
        advice.insert(0, "It may leak the label: check that offline uses no later event.")
    return Cause(kind="unexplained", share=0, summary=". ".join(sentences), headline=headline, advice=" ".join(advice))


def _observation(pairs: Pairs, sensitive: bool) -> tuple[str, str]:
    """Returns a headline and a sentence, either of which may be empty."""
    is_one_pair = distinct(pairs.offline.codes) == distinct(pairs.serving.codes) == 1
    if is_one_pair and pairs.kind == "boolean" and not sensitive:
        served, offline = ("true", "false") if pairs.serving.numbers[0] else ("false", "true")
        return f"is {served} in serving but {offline} offline", f"Serving is {served} wherever they differ"
    if is_one_pair:
        return "", "One offline value is always served as one other"
    if pairs.kind in ORDERED:
        gaps = pairs.serving.numbers - pairs.offline.numbers
        lower, higher = ("earlier", "later") if pairs.kind == "time" else ("lower", "higher")
        for way, holds in ((lower, np.less), (higher, np.greater)):
            if holds(gaps, 0).all():
                return f"is {way} in serving", f"Serving is always {way}"
    return "", ""
