"""What a curator publishes. It saves as JSON, and it is all that an analyst needs."""

import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array

from dpsynth_jax import pumba
from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames import estimands
from dpsynth_jax.frames.estimands import describe
from dpsynth_jax.frames.inference.result import N_DRAWS, Inference, analysis_key
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, PrivacyReport
from dpsynth_jax.table import text
from dpsynth_jax.table.column import Label
from dpsynth_jax.table.encoding import match_labels

FORMAT, VERSION = "dpsynth-jax sums", 1
LAWS = {"Laplace": pumba.Laplace, "Gaussian": pumba.Gaussian}

# Columns with the label, or any of the labels, that a row must have.
Condition = Mapping[str, Label | Sequence[Label]]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Published:
    title: str
    privacy_report: PrivacyReport
    sums: Any

    def save(self, path: str | os.PathLike) -> None:
        sums = {name: value for name, value in vars(self.sums).items() if name != "spending"}
        (scale,) = vars(self.sums.noise).values()
        sums["noise"] = {"law": type(self.sums.noise).__name__, "scale": scale}
        fields = vars(self) | {"privacy_report": self.privacy_report.to_dict(), "sums": sums}
        if "levels" in fields:
            # The axes' order matters, and tools that handle JSON may reorder an object's keys.
            fields["levels"] = list(fields["levels"].items())
        content = json.dumps(
            {"format": FORMAT, "version": VERSION} | fields, indent=1, default=lambda a: a.tolist()
        )
        with atomic_write(path) as temporary:
            temporary.write_text(f"{content}\n", encoding="utf-8")

    def _result(
        self,
        posterior: pumba.Posterior,
        names: Sequence[str] | None,
        options: dict,
        null: float = 0,
    ) -> Inference:
        report = self.privacy_report
        facts = {"Privacy": f"epsilon {report.epsilon:.4g}, delta {report.delta:.3g}"}
        facts["Target"] = options.get("target", "population")
        return Inference.of(posterior, names, self.title, facts, null)

    def __repr__(self) -> str:
        return f"Published sums: {self.title}\n{self.privacy_report}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PublishedMoments(Published):
    """The sums behind a mean or a regression. `names` are its parameters'."""

    sums: pumba.MomentRelease
    names: list[str]

    @with_x64
    def infer(self, n_draws: int = N_DRAWS, *, key: KeyLike = None, **options: Any) -> Inference:
        """It costs no privacy. `options` are `target` and `variant`, as in `pumba`."""
        posterior = self.sums.infer(analysis_key(key), n_draws, **options)
        return self._result(posterior, self.names, options)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PublishedTable(Published):
    """A noisy contingency table, with each axis's labels in `levels`."""

    sums: pumba.TableRelease
    levels: dict[str, list[Label]]

    @property
    def counts(self) -> pd.Series:
        index = pd.MultiIndex.from_product(list(self.levels.values()), names=list(self.levels))
        return pd.Series(np.ravel(self.sums.counts), index, name="noisy_count")

    @with_x64
    def infer(
        self,
        estimand: Callable[[Array], Any] | None = None,
        n_draws: int = N_DRAWS,
        *,
        names: Sequence[str] | None = None,
        null: float = 0,
        key: KeyLike = None,
        **options: Any,
    ) -> Inference:
        """Any JAX function of the cell probabilities, or each cell's. See `pumba.infer_table`."""
        if estimand is None and names is None:
            cells = itertools.product(*self.levels.values())
            names = [describe(dict(zip(self.levels, cell, strict=True))) for cell in cells]
        posterior = self.sums.infer(analysis_key(key), estimand, n_draws, **options)
        return self._result(posterior, names, options, null)

    def proportion(
        self, event: Condition, given: Condition | None = None, **options: Any
    ) -> Inference:
        """The share of rows with `event`, among those with `given`."""
        name = describe(event) + (f" | {describe(given)}" if given else "")
        estimand = Partial(estimands.share, self._mask(event), self._mask(given or {}))
        return self.infer(estimand, names=[f"P({name})"], **options)

    def difference(self, event: Condition, group: Condition, **options: Any) -> Inference:
        """The share with `event` inside `group`, less that outside it."""
        estimand = Partial(estimands.difference, *self._both_shares(event, group))
        name = f"Difference in {describe(event)}, {describe(group)} against the rest"
        return self.infer(estimand, names=[name], **options)

    def odds_ratio(self, event: Condition, group: Condition, **options: Any) -> Inference:
        """The odds of `event` inside `group`, over the odds outside it."""
        estimand = Partial(estimands.odds_ratio, *self._both_shares(event, group))
        name = f"Odds ratio of {describe(event)}, {describe(group)} against the rest"
        return self.infer(estimand, names=[name], null=1, **options)

    def _both_shares(self, event: Condition, group: Condition) -> list[Partial]:
        masks = self._mask(event), self._mask(group)
        if len(np.unique(2 * masks[0] + masks[1])) < 4:
            raise InputError("The event and its absence must be possible in the group and outside.")
        return [Partial(estimands.share, masks[0], side) for side in (masks[1], ~masks[1])]

    def _mask(self, condition: Condition) -> np.ndarray:
        if not isinstance(condition, Mapping):
            raise InputError(f"A condition maps columns to labels, unlike {condition!r}.")
        if unknown := [name for name in condition if name not in self.levels]:
            raise InputError(f"The table has no column {unknown[0]!r}.")
        axes = []
        for name, labels in self.levels.items():
            wanted = condition.get(name, labels)
            spellings = [text.spell(label) for label in np.ravel(np.array(wanted, object))]
            positions = match_labels(spellings, labels)
            if not spellings or np.isnan(positions).any():
                raise InputError(f"{wanted!r} is not among the levels of {name!r}.")
            axes.append(positions.astype(int))
        mask = np.zeros(self.sums.counts.shape, bool)
        mask[np.ix_(*axes)] = True
        return mask


def load_published(path: str | os.PathLike) -> PublishedMoments | PublishedTable:
    """Read back what `save` wrote."""
    try:
        fields = json.loads(Path(path).read_bytes())
        if fields.pop("format") != FORMAT:
            raise ValueError
        version = fields.pop("version")
        if version <= VERSION:
            return _rebuild(fields)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a file of published sums, or is damaged.") from None
    raise InputError(f"{path} was saved by a newer dpsynth_jax; upgrade to open it.")


def _rebuild(fields: dict[str, Any]) -> PublishedMoments | PublishedTable:
    noise = fields["sums"].pop("noise")
    sums: dict[str, Any] = {
        name: None if value is None else np.array(value) for name, value in fields["sums"].items()
    }
    sums |= {"noise": LAWS[noise["law"]](np.array(noise["scale"], float)), "spending": {}}
    heading = fields["title"], PrivacyReport.from_dict(fields["privacy_report"])
    str(heading[1])  # A report that cannot be printed is damaged.
    if "levels" not in fields:
        return PublishedMoments(*heading, pumba.MomentRelease(**sums), fields["names"])
    levels = dict(fields["levels"])
    if sums["counts"].shape != tuple(map(len, levels.values())):
        raise ValueError
    return PublishedTable(*heading, pumba.TableRelease(**sums), levels)
