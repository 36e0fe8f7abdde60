"""The census-like population as an encoded table, and each area's error against it."""

import dataclasses
import itertools

import jax
import numpy as np

from benchmarks.population import AREA, COLUMNS, Census
from dpsynth_jax import Schema
from dpsynth_jax.table import Table

N_AREAS = 3_000
DECILES = np.arange(1, 10) / 10


def census_table(n_rows: int) -> Table:
    """It needs 64-bit mode."""
    people = Census(n_rows, N_AREAS).table()
    table = Schema(COLUMNS).encode(people.select(list(COLUMNS)).to_pandas(date_as_object=False))
    areas = np.full(len(table.valid), -1, np.int32)
    areas[:n_rows] = people[AREA].combine_chunks().indices
    return dataclasses.replace(table, areas=jax.device_put(areas))


def mixed(table: Table, share: float) -> Table:
    """With this share of the rows trading areas at random, so that areas differ that much less."""
    random, areas = np.random.default_rng(0), np.array(table.areas)
    traded = np.flatnonzero(np.asarray(table.valid) & (random.random(len(areas)) < share))
    areas[traded] = random.permutation(areas[traded])
    return dataclasses.replace(table, areas=jax.device_put(areas))


class AreaScorer:
    """Total variation within an area, on categories and on the nation's deciles."""

    def __init__(self, table: Table) -> None:
        valid = np.asarray(table.valid)
        areas = np.asarray(table.areas)[valid]
        self.values = np.asarray(table.values)[:, valid][:, np.argsort(areas, kind="stable")]
        self.sizes = np.bincount(areas, minlength=N_AREAS)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self._cuts = [
            np.arange(shape.size) if shape.labelled else np.nanquantile(values, DECILES)
            for shape, values in zip(table.domain.shapes, self.values, strict=True)
        ]
        self._side = max(map(len, self._cuts)) + 2
        self._pairs = np.array(list(itertools.combinations(range(len(self.values)), 2))).T

    def rows_of(self, area: int, values: np.ndarray | None = None) -> np.ndarray:
        """From the real rows, or from others that are laid out like them."""
        values = self.values if values is None else values
        return values[:, self.starts[area] : self.starts[area] + self.sizes[area]]

    def _shares(self, rows: np.ndarray) -> list[np.ndarray]:
        side, (first, second) = self._side, self._pairs
        bins = np.array([np.searchsorted(*each) for each in zip(self._cuts, rows, strict=True)])
        bins[np.isnan(rows)] = side - 1
        shares = []
        for codes, size in ((bins, side), (bins[first] * side + bins[second], side**2)):
            cells = codes + size * np.arange(len(codes))[:, None]
            shares.append(np.bincount(cells.ravel(), minlength=size * len(codes)) / codes.size)
        return shares

    def errors(self, area: int, rows: np.ndarray) -> list[float]:
        """The mean over columns, and the mean over pairs of columns."""
        pairs = zip(self._shares(rows), self._shares(self.rows_of(area)), strict=True)
        return [abs(ours - real).sum() / 2 for ours, real in pairs]
