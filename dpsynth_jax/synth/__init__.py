"""The synthesizers of the array layer: each a `fit` and a `sample`, under `jit` and `vmap`."""
