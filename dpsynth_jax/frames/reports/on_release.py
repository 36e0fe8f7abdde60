"""The report that `dp_synthesize` adds to a release."""

import dataclasses
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.audits import results
from dpsynth_jax.frames.reports.card import released_schema
from dpsynth_jax.frames.reports.comparing import compare
from dpsynth_jax.frames.reports.report import Report
from dpsynth_jax.frames.utility.results import Utility

if TYPE_CHECKING:
    from dpsynth_jax.frames.result import Synthesis


def report_on_release(
    result: "Synthesis", data: Any, utility: bool = True, risk: bool = True
) -> Report:
    """`compare` for a release that is paid for. It never raises, but says what went wrong.

    An error would lose the release, and would show that the real rows had caused one.
    """
    privacy = result.privacy_report
    whole = Report(
        utility=None,
        risk=None,
        privacy_report=privacy,
        n_synthetic=result.rows.count,
        n_original=len(data) if isinstance(data, pd.DataFrame) else None,
    )

    def run(**parts: Any) -> Report:
        rows, schema = result.synthetic_data, released_schema(result)
        return compare(rows, data, privacy_report=privacy, schema=schema, **parts)

    if utility:
        try:
            whole = run(risk=False)
        except Exception as error:
            remark = f"Utility was not measured: {_cause(error)}"
            whole = dataclasses.replace(whole, utility=Utility(remarks=(remark,)))
    if risk:
        try:
            audits = run(utility=False).risk
        except Exception as error:
            audits = _not_audited(_cause(error))
        whole = dataclasses.replace(whole, risk=audits)
    return whole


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
