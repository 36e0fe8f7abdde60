"""The confidential report: utility, risk and the budget, for a terminal, JSON and a page."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from dpsynth_jax.frames.audits.results import Risk
from dpsynth_jax.frames.reports import verdict
from dpsynth_jax.frames.reports.heat_maps import heat_maps
from dpsynth_jax.frames.reports.pages import Page
from dpsynth_jax.frames.reports.profiles import Profile
from dpsynth_jax.frames.reports.verdict import Finding
from dpsynth_jax.frames.utility.results import Scores, Utility, plain, printable
from dpsynth_jax.privacy import PrivacyReport

LINE_WIDTH = 100


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Page, Scores):
    """It is computed from the real rows without privacy, and is no part of a release.

    `utility` and `risk` are None if they were not asked for. The marginals and the `profiles` read
    `n_compared` rows of the synthetic table and of the original.
    """

    template, confidential = "report.html", True
    utility: Utility | None
    risk: Risk | None
    privacy_report: PrivacyReport | None
    n_synthetic: int
    n_original: int | None
    n_compared: tuple[int, int] = (0, 0)
    profiles: Sequence[Profile] = ()
    remarks: tuple[str, ...] = ()

    @property
    def verdict(self) -> list[Finding]:
        findings = []
        if self.utility and self.utility.marginals:
            findings.append(verdict.usefulness(self.utility.marginals, *self.n_compared))
        elif self.utility:
            detail = " ".join(self.utility.remarks)
            findings.append(Finding("Usefulness", "unknown", "It is not known.", detail))
        if self.risk:
            findings.append(verdict.disclosure(self.risk))
        return [*findings, verdict.guarantee(self.privacy_report)]

    def to_dict(self) -> dict[str, Any]:
        """JSON's types only. What is not a finite number is None."""
        parts = {"utility": self.utility, "risk": self.risk, "privacy_report": self.privacy_report}
        return {
            "confidential": True,
            "verdict": [plain(finding) for finding in self.verdict],
            "n_synthetic": self.n_synthetic,
            "n_original": self.n_original,
            "remarks": list(self.remarks),
            "only_synth": list(self.only_synth),
            "only_orig": list(self.only_orig),
        } | {name: part and part.to_dict() for name, part in parts.items()}

    def _parts(self) -> list[Scores]:
        return [part for part in (self.utility, self.risk) if part]

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        return [section for part in self._parts() for section in part.sections()]

    def notes(self) -> list[str]:
        of_parts = (note for part in self._parts() for note in part.notes())
        return [*self.remarks, *dict.fromkeys(of_parts)]

    def __repr__(self) -> str:
        lines = (textwrap.fill(str(f), LINE_WIDTH, subsequent_indent="  ") for f in self.verdict)
        return printable("\n".join(lines)) + "\n\n" + super().__repr__()

    def _content(self) -> dict[str, Any]:
        content: dict[str, Any] = {"report": self, "maps": None}
        content["remarks"] = [*self.remarks, *Scores.notes(self)]
        if not (self.utility and self.utility.marginals):
            return content | {"ways": {}}
        each = verdict.judged(self.utility.marginals, *self.n_compared)
        ways = {way: part.to_dict("records") for way, part in each.groupby("way")}
        if self.utility.multivariate and len(self.profiles) > 1:
            content["maps"] = heat_maps(self.utility.multivariate)
        return content | {
            "ways": ways,
            "margin": verdict.margin(*self.n_compared),
            "profiles": {profile.name: profile for profile in self.profiles},
        }
