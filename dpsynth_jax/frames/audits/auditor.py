"""Runs the audits on one pairing of tables, and says when one cannot run."""

import math
import random
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.audit.closeness import infer_membership, link_rows, tpr_ceiling
from dpsynth_jax.audit.guessing import guess_secret
from dpsynth_jax.audit.matching import (
    ORIG,
    SYNTH,
    count_singled_out,
    find_copies,
    pool_singled_out,
)
from dpsynth_jax.audit.rates import Contrast
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.audits.hosted import Hosted, arrange, tally_keys
from dpsynth_jax.frames.audits.results import (
    AttributeRisk,
    ExactCopies,
    LinkageRisk,
    MembershipRisk,
    SinglingOutRisk,
)
from dpsynth_jax.frames.pairing import Pairing
from dpsynth_jax.threads import in_threads

SET_SIZES, SETS_A_SIZE = (2, 3, 4), 6
FEW_UNIQUE = 0.5
NO_CONTROL = "every holdout row that it could use equals a real row, so there is no control group."


def column_sets(names: list[str]) -> list[list[str]]:
    """Each column alone, and a fixed random choice of larger sets."""
    sets, draw = [(place,) for place in range(len(names))], random.Random(0)
    for size in SET_SIZES:
        chosen: set[tuple] = set()
        while len(chosen) < min(SETS_A_SIZE, math.comb(len(names), size)):
            chosen.add(tuple(sorted(draw.sample(range(len(names)), size))))
        sets += sorted(chosen)
    return [[names[place] for place in each] for each in sets]


def _plain(contrast: Contrast) -> Contrast:
    return jax.tree.map(lambda figure: np.asarray(figure).item(), contrast)


class Auditor:
    """At most `sample` real rows are audited, and as many holdout rows; `salt` chooses them."""

    def __init__(self, pairing: Pairing, sample: int | None = None, salt: int = 0) -> None:
        self.pairing, self.n_orig = pairing, pairing.sizes[ORIG]
        self.names, metric, points = arrange(list(pairing.columns.values()))
        valid = [np.ones(size, bool) for size in pairing.sizes]
        self.tables = Hosted(metric, points, valid, sample or max(pairing.sizes), salt)
        self.unpaired = {"only_synth": pairing.only_synth, "only_orig": pairing.only_orig}

    def _common(self, is_sampled: bool = True, uses_unique: bool = False) -> dict[str, Any]:
        """The fields of every audit, and `skipped` if it needs unique rows that are not there."""
        tables, tally, remarks, skipped = self.tables, self.tables.tally, [], None
        unique_share = float(tally.is_unique.sum() / self.n_orig)
        if is_sampled and tables.sample < self.n_orig:
            remarks.append(
                f"A random sample of {tables.sample:,} of the {self.n_orig:,} real rows was "
                "audited against all synthetic rows. Exact copies are sought among all rows."
            )
        if uses_unique and unique_share < FEW_UNIQUE:
            remarks.append(
                f"Only {unique_share:.1%} of the real rows are unique; the rates of membership, "
                "linkage and exact copies describe those rows."
            )
        if self.n_orig < 2:
            skipped = "the original has only one row."
        elif uses_unique and not unique_share:
            skipped = "every real row has a duplicate, and this audit uses the unique ones."
        elif uses_unique and tables.has_holdout and not tally.outsiders.any():
            skipped = NO_CONTROL
        group = "holdout" if tables.has_holdout else "other real rows"
        fields = {"control_group": group, "unique_share": unique_share, "skipped": skipped}
        return self.unpaired | fields | {"remarks": tuple(remarks)}

    def _judged(self, common: dict, contrast: Contrast, n_audited: Any) -> dict[str, Any]:
        contrast = _plain(contrast)
        if math.isnan(contrast.excess.value):
            common = common | {"skipped": "too few rows are left for a rate and a control."}
        return common | {"contrast": contrast, "n_audited": int(n_audited)}

    def _n_unique_asked(self) -> int:
        tally = self.tables.tally
        return int(np.count_nonzero(tally.is_unique[tally.groups[ORIG]] & self.tables.asked(ORIG)))

    def membership(
        self, epsilon: float | None = None, delta: float | None = None
    ) -> MembershipRisk:
        if (common := self._common(uses_unique=True))["skipped"]:
            distances = self.tables.search(ORIG, SYNTH).distances
            return MembershipRisk(**common, mean_min_distance=float(np.nanmean(distances)))
        found = infer_membership(self.tables.prepared())
        fields, strict = (
            self._judged(common, found.contrast, self._n_unique_asked()),
            _plain(found.strict),
        )
        if self.tables.has_holdout:
            fields |= {
                "auc": float(found.auc),
                "tpr": strict.rate.value,
                "fpr": strict.control.value,
            }
            if epsilon is not None:
                fields["tpr_ceiling"] = float(tpr_ceiling(fields["fpr"], epsilon, delta or 0.0))
        return MembershipRisk(
            **fields,
            risk_score=float(found.contrast.rate.value),
            mean_min_distance=float(found.mean_min_distance),
            high_risk_records=np.flatnonzero(found.at_risk),
            threshold=float(found.threshold),
            strict=strict,
        )

    def linkage(self, quantile: float) -> LinkageRisk:
        if (common := self._common(uses_unique=True))["skipped"]:
            return LinkageRisk(**common)
        found = link_rows(self.tables.prepared(), quantile)
        return LinkageRisk(
            **self._judged(common, found.contrast, self._n_unique_asked()),
            linkage_rate=float(found.contrast.rate.value),
            linked_records=np.flatnonzero(found.linked),
            threshold=float(found.threshold),
        )

    def attribute(self, known_vars: Any, sensitive_var: Any, k: int) -> AttributeRisk:
        names = list(self.pairing.columns)
        name, *more = names[-1:] if sensitive_var is None else self.pairing.names(sensitive_var)
        if more:
            raise InputError("sensitive_var must name one column.")
        known = (
            [n for n in names if n != name]
            if known_vars is None
            else self.pairing.names(known_vars)
        )
        if name in known:
            raise InputError(f"The sensitive column {name!r} cannot be one of known_vars.")
        secret = self.pairing.columns[name]
        valid = [side == side for side in secret.sides]
        common = self._common()
        common.update(sensitive_var=name, known_vars=tuple(known))
        values = secret.orig[valid[ORIG]]
        if not known:
            common["skipped"] = f"the tables share no column besides {name!r}."
        elif not all(side.any() for side in valid):
            common["skipped"] = f"one of the tables has no value of {name!r}."
        elif (values == values[0]).all():
            common["skipped"] = f"{name!r} has only one value in the original."
        if common["skipped"]:
            return AttributeRisk(**common)
        # Blanking the other columns, and not dropping them, keeps the same compiled search.
        is_known = np.isin(self.names, known)[:, None]
        points = [np.where(is_known, side, 0) for side in self.tables.points]
        tables = Hosted(self.tables.metric, points, valid, self.tables.sample, self.tables.salt)
        found = guess_secret(tables.prepared(), secret.sides, secret.labelled, k)
        return AttributeRisk(
            **self._judged(common, found.contrast, tables.asked(ORIG).sum()),
            mean_disclosure_error=float(found.mean_error),
            control_error=float(found.control_error),
            high_risk_rate=float(found.contrast.rate.value),
            high_risk_records=np.flatnonzero(found.disclosed),
        )

    def singling_out(self, sets: list[list[str]] | None = None) -> SinglingOutRisk:
        sets, common = sets or column_sets(list(self.pairing.columns)), self._common()
        # Sampling by fingerprint keeps all of a group or none, so the counts stay exact.
        last_key = min(2**64 * self.tables.sample // self.n_orig, 2**64 - 1)

        def count(names: list[str]) -> Any:
            keys = self.tables.keys_by([self.names.index(name) for name in names])
            return count_singled_out(
                tally_keys([k[k <= last_key] for k in keys], self.tables.ratio)
            )

        counts = np.array(in_threads(count, sets))
        hits, trials, control_hits, control_trials, _ = counts.T
        if not trials.any():
            common["skipped"] = "no real row is unique in any of the sets of columns."
        elif not control_trials.any():
            common["skipped"] = NO_CONTROL
        if common["skipped"]:
            return SinglingOutRisk(**common)
        each = pd.DataFrame({"columns": map(tuple, sets), "unique_rows": trials.astype(int)})
        each = each.assign(
            rate=pd.Series(hits) / trials, control=pd.Series(control_hits) / control_trials
        )
        contrast = pool_singled_out(counts)
        fields = self._judged(common, contrast, trials.max())
        return SinglingOutRisk(**fields, singling_out_rate=float(contrast.rate.value), each=each)

    def exact_copies(self) -> ExactCopies:
        common, found = self._common(False, True), find_copies(self.tables.tally)
        common["synthetic_share"] = float(found.synthetic_share)
        if common["skipped"]:
            return ExactCopies(**common)
        return ExactCopies(
            **self._judged(common, found.contrast, self.tables.tally.is_unique.sum()),
            copy_rate=float(found.contrast.rate.value),
            copied_records=np.flatnonzero(found.copied),
        )
