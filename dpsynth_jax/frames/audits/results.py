"""The results of the disclosure audits."""

import dataclasses
import functools
import json
import math
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dpsynth_jax.audit.rates import Contrast, Rate
from dpsynth_jax.frames.utility.results import Scores

NO_RATE = Rate(math.nan, math.nan, math.nan)
UNKNOWN = Contrast(NO_RATE, NO_RATE, NO_RATE, found=False)
CAVEAT = "These audits can reveal copying, but they cannot prove that a table is safe."


_no_rows = functools.partial(np.empty, 0, np.int64)


def _spelled(rate: Rate) -> str:
    return f"{rate.value:.2%} ({rate.lower:.2%} to {rate.upper:.2%})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Scores):
    """What every audit gives. If it could not run, `skipped` says why and its figures are NaN.

    `contrast` holds the `rate` of success on real rows, the `control` rate, and the `excess`.
    `control_group` is "holdout" or "other real rows". `n_audited` real rows were attacked, and
    `unique_share` of the original's rows have no duplicate. `remarks` are sentences to show with
    the figures, such as that the rows were a sample. Records are 0-based rows of the original.
    """

    question: ClassVar[str]
    contrast: Contrast = UNKNOWN
    control_group: str
    n_audited: int = 0
    unique_share: float = math.nan
    skipped: str | None = None
    remarks: tuple[str, ...] = ()

    @property
    def found(self) -> bool:
        """Whether the attack beats its control by more than chance allows."""
        return self.contrast.found

    @property
    def verdict(self) -> str:
        return "not run" if self.skipped else "excess found" if self.found else "no excess found"

    def to_dict(self) -> dict[str, Any]:
        listed = json.dumps(super().to_dict(), default=np.ndarray.tolist)
        return json.loads(listed) | {"verdict": self.verdict}

    def summary(self) -> dict[str, str]:
        rates = {} if self.skipped else vars(self.contrast)
        spelled = {name: _spelled(rate) for name, rate in rates.items() if isinstance(rate, Rate)}
        return spelled | {"verdict": self.verdict}

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        summary = pd.DataFrame({"": self.summary()})
        tables = [] if self.skipped else [table for _, table in super().sections()]
        return [(self.title, pd.concat([summary, *tables]))]

    def findings(self) -> list[str]:
        return [f"{self.title} did not run: {self.skipped}"] if self.skipped else [*self.remarks]

    def notes(self) -> list[str]:
        return [*super().notes(), *self.findings(), CAVEAT]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MembershipRisk(Audit):
    """`risk_score` is the rate: the share of unique rows closer than all but 5% of the control.

    `strict` is the same attack at a low false-positive rate, which finds a few copied rows sooner.
    With a holdout, `tpr` and `fpr` are its two rates, and `tpr_ceiling` is the most that the given
    epsilon allows at that `fpr`. They and `auc` are otherwise None.
    """

    title = "Membership"
    question = "Can one tell who was in the data?"
    risk_score: float = math.nan
    mean_min_distance: float = math.nan
    high_risk_records: np.ndarray = dataclasses.field(default_factory=_no_rows)
    threshold: float = math.nan
    strict: Contrast = UNKNOWN
    auc: float | None = None
    tpr: float | None = None
    fpr: float | None = None
    tpr_ceiling: float | None = None

    @property
    def found(self) -> bool:
        return self.contrast.found or self.strict.found


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinkageRisk(Audit):
    """`linkage_rate` is the rate: the share of unique rows with a synthetic row in `threshold`."""

    title = "Linkage"
    question = "Can a real row be matched to a synthetic one?"
    linkage_rate: float = math.nan
    linked_records: np.ndarray = dataclasses.field(default_factory=_no_rows)
    threshold: float = math.nan


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttributeRisk(Audit):
    """`high_risk_rate` is the rate: the share of secrets that the neighbours give away."""

    title = "Attribute disclosure"
    question = "Can a secret be guessed from the other columns?"
    sensitive_var: str
    known_vars: tuple[str, ...]
    mean_disclosure_error: float = math.nan
    control_error: float = math.nan
    high_risk_rate: float = math.nan
    high_risk_records: np.ndarray = dataclasses.field(default_factory=_no_rows)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SinglingOutRisk(Audit):
    """`singling_out_rate` is the rate: of the values that pick out one real row, in a few columns,
    the share that also pick out one synthetic row.

    `each` has a row for each set of `columns`, with its `unique_rows`, `rate` and `control`.
    """

    title = "Singling out"
    question = "Do a few synthetic values pick out one real person?"
    singling_out_rate: float = math.nan
    each: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExactCopies(Audit):
    """`copy_rate` is the rate: the share of unique rows that the synthetic table repeats.

    `synthetic_share` of the synthetic rows equal some real row, unique or not.
    """

    title = "Exact copies"
    question = "Does a real row appear unchanged?"
    copy_rate: float = math.nan
    copied_records: np.ndarray = dataclasses.field(default_factory=_no_rows)
    synthetic_share: float = math.nan


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Risk(Scores):
    """All five audits."""

    title = "Disclosure risk, with 95% intervals"
    membership: MembershipRisk
    linkage: LinkageRisk
    attribute: AttributeRisk
    singling_out: SinglingOutRisk
    exact_copies: ExactCopies

    @property
    def audits(self) -> dict[str, Audit]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Audit)}

    @property
    def found(self) -> bool:
        return any(audit.found for audit in self.audits.values())

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {name: audit.to_dict() for name, audit in self.audits.items()}

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        rows = [{"audit": audit.title} | audit.summary() for audit in self.audits.values()]
        columns = ["audit", "rate", "control", "excess", "verdict"]
        return [(self.title, pd.DataFrame(rows, columns=columns))]

    def notes(self) -> list[str]:
        findings = [line for audit in self.audits.values() for line in audit.findings()]
        return [*super().notes(), *dict.fromkeys(findings), CAVEAT]
