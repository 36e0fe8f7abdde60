"""The release card. It is built from public and noised values alone, so it may be published."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dpsynth_jax.frames.pairing import pair
from dpsynth_jax.frames.reports.comparing import sample_size
from dpsynth_jax.frames.reports.pages import Page, counted
from dpsynth_jax.frames.reports.profiles import Profile, profile, spell
from dpsynth_jax.frames.reports.verdict import guarantee
from dpsynth_jax.frames.utility.results import printable
from dpsynth_jax.privacy import PrivacyReport
from dpsynth_jax.table import Column, Schema

if TYPE_CHECKING:
    from dpsynth_jax.frames.result import Synthesis


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ReleaseCard(Page):
    """`profiles` describe the `n_rows` synthetic rows or, if those are many, a sample."""

    template, confidential = "card.html", False
    method: str
    n_rows: int
    privacy_report: PrivacyReport
    schema: Schema
    profiles: Sequence[Profile]

    def to_dict(self) -> dict[str, Any]:
        parts = {"privacy_report": self.privacy_report.to_dict(), "schema": self.schema.to_dict()}
        return {"method": self.method, "n_rows": self.n_rows} | parts

    def _domains(self) -> dict[str, str]:
        return {name: _domain(column) for name, column in self.schema.items()}

    def __repr__(self) -> str:
        columns = "\n".join(f"  {name}: {domain}" for name, domain in self._domains().items())
        title = f"Release card ({self.method}): {counted(self.n_rows, 'synthetic row')}"
        return printable(f"{title}\n{columns}\n\n{self.privacy_report}")

    def _content(self) -> dict[str, Any]:
        return {
            "card": self,
            "finding": guarantee(self.privacy_report),
            "domains": self._domains(),
            "profiles": {each.name: each for each in self.profiles},
        }


def _domain(column: Column) -> str:
    words = [str(column.type)]
    if column.categories is not None:
        words.append(counted(len(column.categories), "label"))
    elif column.lower is not None and column.upper is not None:
        words.append(" to ".join(spell(end, words[0]) for end in column.limits))
    return ", ".join(words + ["may be missing"] * bool(column.nullable))


def released_schema(result: "Synthesis") -> Schema:
    """Every column of the synthetic rows, that of the areas included."""
    areas = {} if result.by is None else {result.by.label: result.by.column}
    return Schema(areas | dict(result.schema))


def release_card(result: "Synthesis") -> ReleaseCard:
    """Describe a release for those who will use it. It never reads `result.report`."""
    schema, n_rows, profiles = released_schema(result), result.rows.count, []
    if n_rows:
        rows = result._some_rows(sample_size(result.head(0)))
        profiles = list(map(profile, pair(rows, rows, schema=schema).columns.values()))
    return ReleaseCard(result.method, n_rows, result.privacy_report, schema, profiles)
