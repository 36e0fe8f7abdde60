"""The report's findings in plain words: usefulness, disclosure and the guarantee."""

import dataclasses
import math
from typing import Literal

import pandas as pd

from dpsynth_jax.frames.audits.results import CAVEAT, Risk
from dpsynth_jax.frames.reports.pages import counted, percent
from dpsynth_jax.frames.utility.results import MarginalScores
from dpsynth_jax.privacy import PrivacyReport

# A marginal is far when this share of rows would have to move, beyond what sampling explains.
MARGIN = 0.05
# Past this epsilon, one person may change the odds of an outcome more than 20,000-fold.
WEAK_EPSILON = 10


@dataclasses.dataclass(frozen=True)
class Finding:
    topic: str
    level: Literal["good", "mixed", "bad", "unknown"]
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.topic}: {self.headline} {self.detail}"


def margin(n_synth: int, n_orig: int) -> float:
    """In small tables it is over three sds of the distance between two samples."""
    return max(MARGIN, math.sqrt(1 / n_synth + 1 / n_orig))


def judged(marginals: MarginalScores, n_synth: int, n_orig: int) -> pd.DataFrame:
    """The marginals, worst first, with their `excess` over a fresh sample, and whether `far`."""
    excess = marginals.each["distance"] - marginals.each["chance"]
    each = marginals.each.assign(excess=excess, far=excess > margin(n_synth, n_orig))
    return each.sort_values("excess", ascending=False, kind="stable")


def usefulness(marginals: MarginalScores, n_synth: int, n_orig: int) -> Finding:
    each = judged(marginals, n_synth, n_orig)
    columns, pairs, triples = (each[each["way"] == way] for way in (1, 2, 3))
    tried = " tried" * (len(pairs) < math.comb(len(columns), 2))

    def far(part: pd.DataFrame, noun: str, after: str = "") -> str:
        n_far = part["far"].sum()
        return f"{n_far:,} of {counted(len(part), noun)}{after} {'is' if n_far == 1 else 'are'}"

    worst = (columns if columns["far"].any() or pairs.empty else pairs).iloc[0]
    detail = (
        f"Farthest is {' by '.join(worst['variables'])}, where {percent(worst['distance'])} of "
        "the synthetic rows would have to change to match."
    )
    if margin(n_synth, n_orig) > MARGIN:
        detail += " With so few rows, only large differences show."
    if columns["far"].any():
        if pairs["far"].any():
            detail += f" Also, {far(pairs, 'pair', tried)} far."
        return Finding("Usefulness", "bad", f"{far(columns, 'column')} far from the real.", detail)
    if pairs["far"].any():
        headline = f"Each column is close, but {far(pairs, 'pair', tried)} not."
        return Finding("Usefulness", "mixed", headline, detail)
    if triples["far"].any():
        headline = f"Columns and pairs{tried} are close, but {far(triples, 'triple')} not."
        return Finding("Usefulness", "mixed", headline, detail)
    headline = f"Every column and every pair{tried}" if len(pairs) else "The column"
    return Finding("Usefulness", "good", f"{headline} is close to the real.", detail)


def disclosure(risk: Risk) -> Finding:
    audits = list(risk.audits.values())
    ran = [audit for audit in audits if not audit.skipped]
    if found := [audit.title.lower() for audit in audits if audit.found]:
        headline = f"{len(found)} of {counted(len(ran), 'audit')} found signs of real rows."
        detail = f"These work better on real rows than on the control group: {', '.join(found)}."
        return Finding("Disclosure", "bad", headline, detail)
    if not ran:
        return Finding("Disclosure", "unknown", "No audit could run.", "The risk is not known.")
    if len(ran) < len(audits):
        detail = f"{len(audits) - len(ran)} of the {len(audits)} could not run. {CAVEAT}"
        return Finding("Disclosure", "mixed", "No sign of copying in the audits that ran.", detail)
    return Finding("Disclosure", "good", "No audit found a sign of copying.", CAVEAT)


def guarantee(privacy: PrivacyReport | None) -> Finding:
    if privacy is None:
        detail = "No privacy report came with this table, and no audit can stand in for one."
        return Finding("Guarantee", "unknown", "None is known.", detail)
    if privacy.reproducible:
        detail = f"Whoever has the seed can remove the noise of epsilon {privacy.epsilon:.4g}."
        return Finding("Guarantee", "bad", "Simulation only: do not publish this release.", detail)
    unit = f"person, with up to {counted(privacy.max_rows, 'row')}" if privacy.max_rows else "row"
    count = "hidden too" if privacy.hides_row_count else "public"
    detail = f"It protects each {unit}, with delta {privacy.delta:.3g}. The row count is {count}."
    is_weak = privacy.epsilon > WEAK_EPSILON
    detail += " So large an epsilon promises little." * is_weak
    headline = f"Differentially private, with epsilon {privacy.epsilon:.4g}."
    return Finding("Guarantee", "mixed" if is_weak else "good", headline, detail)
