"""What would turn the gate's no into a yes. It quotes no cell, so it may go anywhere."""

import math
from collections.abc import Iterator, Sequence

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.report.findings.gate import faults_in_words, figures
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.gate import Gate, ModelComparison
from skewcheck.rules.gate import GateRules

# An interval narrows only roughly with the root of the number of cases.
_SPARE = 1.05


def to_pass(gate: Gate, reasons: Sequence[Finding], rules: GateRules) -> list[str]:
    """Returns a step for each reason that fails, or that leaves a question open."""
    failing = [reason for reason in reasons if reason.status == "fail"]
    kinds, steps = {reason.kind for reason in failing}, []
    if Kind.READS_LABEL in kinds:
        steps.append("Train the candidate without the label as an input.")
    if faults := [reason for reason in failing if reason.kind is Kind.FEATURE]:
        steps.append(f"Fix {faults_in_words(faults, 'the')}.{_once_fixed(gate.once_fixed)}")
    if (compared := gate.once_fixed or gate.deciding) and compared.won is False:
        steps += _against_active(gate, compared, rules)
    if Kind.CANDIDATE_UNSCORED in kinds:
        steps.append(f"Have the candidate score at least {percent(1 - rules.max_unscored)} of the {gate.unit}s.")
    if Kind.AGAINST_BASELINE in kinds and gate.against_baseline:
        main = gate.against_baseline.main
        steps.append(f"Beat the baseline's {main.title} of {number(main.rival or 0)} by more than chance.")
    if broken := [limit.title for limit in gate.constraints if limit.met is False]:
        steps.append(f"Bring {listed(list(dict.fromkeys(broken)))} within the limits.")
    if any(reason.status == "error" for reason in reasons):
        steps.append("Settle the reasons marked as errors too: they would leave the gate undecided.")
    return steps


def _once_fixed(compared: ModelComparison | None) -> str:
    if compared is None or (main := compared.main).candidate is None:
        return ""
    if main.rival is None:
        return f" The candidate's {main.title} would then be {number(main.candidate)}."
    enough = {True: " That is enough.", False: " That is not yet enough.", None: ""}[compared.won]
    return f" The candidate's {figures(main, 'active', 'would then be')}.{enough}"


def _against_active(gate: Gate, compared: ModelComparison, rules: GateRules) -> Iterator[str]:
    """`compared` falls short of what the rules require."""
    if (offline := gate.offline) and offline.won and offline.main.difference is not None:
        yield (
            f"Remove the {'remaining ' * bool(gate.blocking_faults)}skew: with none at all the candidate passes, "
            f"since its {figures(offline.main, 'active')}."
        )
        return
    main, margin = compared.main, rules.margin_for(str(gate.metric), is_main=True)
    if lost := {name: found for name, found in compared.metrics.items() if found.outcome == "loss"}:
        gains = [
            f"{found.title} by over {number(found.loss - rules.margin_for(name, name == gate.metric), 2)}"
            if found.difference
            else found.title
            for name, found in lost.items()
        ]
        noise = f", and lead on {main.title} by more than chance" * (rules.require == "better" and rules.beyond_noise)
        yield f"Improve the candidate's {listed(gains)}{noise}."
    elif (room := margin - main.loss) > 0 and main.worst_loss > margin:
        needed = compared.evaluated * ((main.worst_loss - main.loss) / room) ** 2 * _SPARE
        yield f"Test on about {plural(math.ceil(float(f'{needed:.2g}')), gate.unit)}, if the difference stays as it is."
    else:
        yield f"Improve the candidate's {main.title}."
    # A margin is offered only where the two models may well be equally good.
    if main.interval and not main.beyond_noise:
        losses = [main.worst_loss, *(found.loss for found in compared.metrics.values())]
        margin_needed = f"a `margin` over {number(max(losses), 2)}" if max(losses) > 0 else "any `margin`"
        yield f"Or, if as good as the active model is enough, set `require: no_worse` with {margin_needed}."
