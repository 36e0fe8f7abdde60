"""Test a privacy claim by attacking the mechanism: a synthesizer by name, or any function."""

import dataclasses
import math
import secrets
from typing import Any

import jax

from dpsynth_jax.audit import epsilon as array_layer
from dpsynth_jax.audit.epsilon_runs import Mechanism
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.epsilon_audit_targets import as_mechanism, built_in_pair, encode_pair
from dpsynth_jax.frames.methods import result_type
from dpsynth_jax.frames.release import SchemaLike
from dpsynth_jax.frames.terminal import progress, show
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, Neighbours, as_key, epsilon_for, total_cost
from dpsynth_jax.privacy.accounting import check_delta
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.table import Schema

RUNS = 100_000
# However small the table, a fit of these is a hundred times the work of the others'.
HEAVY, HEAVY_RUNS = ("adaptive", "pate"), 4_000


@dataclasses.dataclass(frozen=True)
class EpsilonAudit:
    """A claim, and lower bounds that hold together with probability `confidence`."""

    mechanism: str
    runs: int
    confidence: float
    epsilon: float
    delta: float
    rho: float | None
    epsilon_lower: float
    mu_lower: float
    rho_lower: float
    mu_estimate: float

    @property
    def mu(self) -> float | None:
        """That of Gaussian noise which costs `rho`. Other noise of that cost may have more."""
        return None if self.rho is None else math.sqrt(2 * self.rho)

    @property
    def violated(self) -> bool:
        """Whether the audit refutes the claim. It can never prove one."""
        return self.epsilon_lower > self.epsilon or self.rho_lower > (self.rho or math.inf)

    def __repr__(self) -> str:
        lines = [
            f"Audit of {self.mechanism}: {self.runs:,} runs, {100 * self.confidence:g}% confidence",
            f"  epsilon >= {self.epsilon_lower:.3g}; "
            f"claimed {self.epsilon:.3g} at delta {self.delta:.3g}",
        ]
        if self.mu is not None:
            lines += [
                f"  rho     >= {self.rho_lower:.3g}; claimed {self.rho:.3g}",
                f"  mu      >= {self.mu_lower:.3g}, estimated at {self.mu_estimate:.3g}; "
                f"sqrt(2 rho) is {self.mu:.3g}",
            ]
        if self.violated:
            lines.append("VIOLATION: the mechanism leaks more than it claims.")
        elif self.mu_lower > (self.mu or math.inf):
            lines.append("mu passes sqrt(2 rho). If all the noise is Gaussian, the claim is false.")
        elif self.mu_lower == 0:
            lines.append("This says little, as the attack saw no difference. Try more runs.")
        else:
            lines.append("No violation found. That is evidence for the claim, not a proof.")
        return "\n".join(lines)


@with_x64
def audit_epsilon(
    mechanism: str | Mechanism,
    first: Any = None,
    second: Any = None,
    *,
    epsilon: float = 1,
    delta: float = 1e-6,
    rho: float | None = None,
    runs: int | None = None,
    confidence: float = 0.95,
    vectorize: bool = True,
    key: KeyLike = None,
    **options: Any,
) -> EpsilonAudit:
    """Attack a mechanism on two neighbouring tables, and compare what leaks with its claim.

    A synthesizer's name runs it at this budget, on a built-in pair or on two DataFrames. `options`
    are `schema`, `neighbours` and those of its `fit`. A function is called as `mechanism(key,
    table)`, under `jit` and `vmap` if `vectorize`, and the budget is what it claims.
    """
    pure = rho is None and (not isinstance(mechanism, str) or result_type(mechanism).pure)
    check_delta(delta, allow_zero=pure)
    cost = total_cost(epsilon, delta, rho, pure=pure)
    # Under vmap a fit takes both sides of every branch, which only an accelerator makes up for.
    is_looped = isinstance(mechanism, str) and jax.default_backend() == "cpu"
    runs = (HEAVY_RUNS if is_looped and mechanism in HEAVY else RUNS) if runs is None else runs
    check_count("runs", runs, array_layer.MIN_RUNS, array_layer.MAX_RUNS)
    # Some of JAX's samplers take only its own keys, and an audit's need not be secret.
    key = as_key(secrets.randbits(64) if key is None else key)
    batch_size = (1 if is_looped else array_layer.BATCH_SIZE) if vectorize else None

    if isinstance(mechanism, str):
        budget = {"epsilon": epsilon, "delta": delta} if rho is None else {"rho": rho}
        name, key, delta = mechanism, subkey(key, "audit"), 0 if pure else delta
        mechanism, first, second = _synthesizer(mechanism, first, second, budget, **options)
    else:
        _check_own(mechanism, first, second, options)
        name = getattr(mechanism, "__name__", type(mechanism).__name__)

    done = 0

    def advance(finished: int) -> None:
        nonlocal done
        done += finished
        show(f"Auditing: {done:,} of {runs:,} runs")

    with progress("Auditing"):
        try:
            found = array_layer.audit_epsilon(
                key,
                mechanism,
                first,
                second,
                runs=runs,
                delta=delta,
                confidence=confidence,
                batch_size=batch_size,
                advance=advance,
            )
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError("JAX cannot trace this mechanism: pass vectorize=False.") from error
    epsilon = epsilon if rho is None else epsilon_for(rho, delta)
    claim = float(epsilon), float(delta), None if pure else float(cost.amount)
    return EpsilonAudit(name, runs // 2 * 2, confidence, *claim, *found)


def _synthesizer(
    method: str,
    first: Any,
    second: Any,
    budget: dict[str, float],
    schema: SchemaLike = None,
    neighbours: str = "replace",
    **options: Any,
) -> tuple[Any, ...]:
    relation = Neighbours(neighbours)
    if first is None and second is None and schema is None:
        first, second, schema = built_in_pair(method, relation)
    elif first is None or second is None or schema is None:
        raise InputError("Give both tables and a complete schema, or none of the three.")
    tables = encode_pair(first, second, Schema.coerce(schema), relation)
    budget = {name: float(value) for name, value in budget.items()}
    return as_mechanism(method, budget, neighbours=neighbours, **options), *tables


def _check_own(mechanism: Any, first: Any, second: Any, options: dict[str, Any]) -> None:
    if not callable(mechanism):
        raise InputError("mechanism must be a synthesizer's name, or a function of a key and data.")
    if first is None or second is None:
        raise InputError("Give the two neighbouring inputs on which to run the mechanism.")
    if options:
        raise InputError(f"The option {next(iter(options))!r} is only for a named synthesizer.")


def run_audit(method: str, **arguments: Any) -> int:
    """The `audit` command. It returns the exit status: 1 for a violation, and otherwise 0."""
    audit = audit_epsilon(method, **arguments)
    print(audit)
    return int(audit.violated)
