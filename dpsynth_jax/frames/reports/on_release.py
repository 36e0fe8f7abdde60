"""The report that `dp_synthesize` adds to a release."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.audits import results
from dpsynth_jax.frames.files import ReadOptions
from dpsynth_jax.frames.pairing import pair
from dpsynth_jax.frames.reports import large_tables
from dpsynth_jax.frames.reports.card import released_schema
from dpsynth_jax.frames.reports.comparing import compare
from dpsynth_jax.frames.reports.large_tables import Held, about_whole_tables
from dpsynth_jax.frames.reports.report import Report
from dpsynth_jax.frames.utility.results import Utility
from dpsynth_jax.table import Schema

if TYPE_CHECKING:
    from dpsynth_jax.frames.result import Synthesis

WEIGHTED = "For utility, the real rows are drawn again in proportion to their weights."


def report_on_release(
    result: "Synthesis", data: Any, utility: bool = True, risk: bool = True, **options: Any
) -> Report:
    """`compare` for a release that is paid for. It never raises, but says what went wrong.

    An error would lose the release, and would show that the real rows had caused one. `options`
    are those that the synthesizer was given.
    """
    privacy, schema = result.privacy_report, released_schema(result)

    @functools.cache
    def tables() -> tuple[Held, Held]:
        reading = options.get("read_options") or ReadOptions()
        reading = dataclasses.replace(reading, declared=Schema.coerce(options.get("schema")))
        original = large_tables.held_table(data, reading)
        most = max(large_tables.HELD_CELLS // len(schema), len(original.rows))
        return Held(result._some_rows(most), result.rows.count), original

    def run(weights: Any = None, **parts: Any) -> Report:
        synthetic, original = tables()
        real = original.rows
        if weights is not None:
            real = _by_weight(real, weights, privacy.max_weight)
        real = real.loc[:, [str(label) in schema for label in real.columns]]
        report = compare(synthetic.rows, real, privacy_report=privacy, schema=schema, **parts)
        remarks = () if weights is None else (WEIGHTED,)
        return about_whole_tables(dataclasses.replace(report, remarks=remarks), synthetic, original)

    whole = Report(
        utility=None,
        risk=None,
        privacy_report=privacy,
        n_synthetic=result.rows.count,
        n_original=len(data) if isinstance(data, pd.DataFrame) else None,
    )
    if utility:
        try:
            whole = run(options.get("weights"), risk=False)
        except Exception as error:
            remark = f"Utility was not measured: {_cause(error)}"
            whole = dataclasses.replace(whole, utility=Utility(remarks=(remark,)))
    if risk:
        try:
            audited = run(utility=False)
            whole = dataclasses.replace(whole if utility else audited, risk=audited.risk)
        except Exception as error:
            whole = dataclasses.replace(whole, risk=_not_audited(_cause(error)))
    return whole


def _by_weight(real: pd.DataFrame, name: Any, cap: float | None) -> pd.DataFrame:
    """A sample of the population that the weighted rows stand for."""
    column = pair(real, real, columns=[name], schema={str(name): {"type": "real"}})
    weights = np.nan_to_num(column.columns[str(name)].orig).clip(0, cap)
    return real.sample(frac=1, replace=True, weights=weights, random_state=0)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"it failed with {error!r}."


def _not_audited(cause: str) -> results.Risk:
    skipped: dict[str, Any] = {"control_group": "other real rows", "skipped": cause}
    return results.Risk(
        membership=results.MembershipRisk(**skipped),
        linkage=results.LinkageRisk(**skipped),
        attribute=results.AttributeRisk(**skipped, sensitive_var="", known_vars=()),
        singling_out=results.SinglingOutRisk(**skipped),
        exact_copies=results.ExactCopies(**skipped),
    )
