"""Keys, noise, private selection and accounting: the only code that spends privacy."""

from dpsynth_jax.privacy.accounting import Cost, epsilon_for, rho_for, total_cost
from dpsynth_jax.privacy.keys import KeyLike, as_key, is_secure, secure_key
from dpsynth_jax.privacy.neighbours import Neighbours, Sensitivity
from dpsynth_jax.privacy.noise import DiscreteGaussian, DiscreteLaplace, Noise
from dpsynth_jax.privacy.release import Measurement, Spending, calibrate, measure, select
from dpsynth_jax.privacy.report import PrivacyReport, Step, steps_of

__all__ = [
    "Cost",
    "DiscreteGaussian",
    "DiscreteLaplace",
    "KeyLike",
    "Measurement",
    "Neighbours",
    "Noise",
    "PrivacyReport",
    "Sensitivity",
    "Spending",
    "Step",
    "as_key",
    "calibrate",
    "epsilon_for",
    "is_secure",
    "measure",
    "rho_for",
    "secure_key",
    "select",
    "steps_of",
    "total_cost",
]
