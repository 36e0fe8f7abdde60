"""`python -m dpsynth_jax` is the `dpsynth-jax` command."""

from dpsynth_jax.cli import main

main()
