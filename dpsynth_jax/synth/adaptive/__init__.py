"""The adaptive synthesizer: select marginals that the model gets wrong, measure them, refit."""

from dpsynth_jax.synth.adaptive.layout import memory_needed
from dpsynth_jax.synth.adaptive.model import Adaptive, fit, spend
from dpsynth_jax.synth.adaptive.sampling import sample
from dpsynth_jax.synth.adaptive.unsteered import sample_unsteered
from dpsynth_jax.synth.adaptive.workload import Marginal

__all__ = ["Adaptive", "Marginal", "fit", "memory_needed", "sample", "sample_unsteered", "spend"]
