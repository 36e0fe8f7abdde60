"""A census-like population of any size, generated in seeded chunks of Arrow rows.

Area sizes are log-normal, about as skewed as those of US counties. Areas differ in their marginals
and in how strongly their columns depend on each other, and large areas tend to be urban.
"""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpsynth_jax.datasets.drawing import grade

AREA, HOUSEHOLD, WEIGHT = "county", "household", "weight"
MAX_HOUSEHOLD, MAX_WEIGHT = 6, 20
CHUNK_ROWS = 2**17
LOG_SIZE_SD = 1.5
CENSUS_DAY = (datetime.date(2020, 4, 1) - datetime.date(1970, 1, 1)).days
HOUSEHOLD_SIZES = np.repeat(np.arange(1, MAX_HOUSEHOLD + 1), [28, 35, 15, 13, 6, 3])
RACE_SHARES = np.array([0.66, 0.14, 0.11, 0.05, 0.03, 0.01])
N_INDUSTRIES, SLOTS = 19, 256


def _labels(*labels: str, **options: bool) -> dict[str, Any]:
    return {"type": "categorical", "categories": list(labels), **options}


COLUMNS: dict[str, dict[str, Any]] = {
    "age": {"type": "integer", "lower": 0, "upper": 99},
    "sex": _labels("Female", "Male"),
    "race": _labels("White", "Hispanic", "Black", "Asian", "Multiple", "Native"),
    "education": _labels(
        "None", "Primary", "Secondary", "College", "Bachelor", "Graduate", ordered=True
    ),
    "marital": _labels("Single", "Married", "Divorced", "Widowed"),
    "industry": _labels("None", *(f"Sector {n}" for n in range(1, N_INDUSTRIES + 1))),
    "income": {"type": "integer", "lower": 0, "upper": 1_000_000, "nullable": True},
    "commute": {"type": "real", "lower": 0, "upper": 200, "decimals": 1, "nullable": True},
    "owner": {"type": "boolean", "nullable": False},
    "moved_in": {"type": "date", "lower": "1920-01-01", "upper": "2020-04-01"},
}


def _slots(shares: NDArray) -> NDArray[np.int8]:
    """For each area, the category at each of SLOTS even quantiles."""
    through = np.cumsum(shares / shares.sum(axis=1, keepdims=True), axis=1)[:, :-1]
    quantiles = (np.arange(SLOTS) + 0.5) / SLOTS
    return sum((quantiles > cut[:, None]).view(np.int8) for cut in through.T).ravel()


def _coded(codes: NDArray, labels: Any) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, labels, safe=False)


class Census:
    """`n_rows` people in `n_areas` areas. A chunk follows from the seed and its index alone."""

    def __init__(
        self, n_rows: int, n_areas: int = 3_000, seed: int = 0, chunk_rows: int = CHUNK_ROWS
    ) -> None:
        self.n_rows, self.seed, self.chunk_rows = n_rows, seed, chunk_rows
        self.n_chunks = -(-n_rows // chunk_rows)
        self.areas = [f"A{area:05}" for area in range(n_areas)]
        self._area_labels = pa.array(self.areas)

        random = np.random.default_rng(seed)
        size, *own = random.normal(size=(12, n_areas))
        self.shares = np.exp(LOG_SIZE_SD * size) / np.exp(LOG_SIZE_SD * size).sum()
        urban = 0.6 * size + 0.8 * own[0]
        traits = {
            "youth": np.exp(0.08 * urban + 0.12 * own[1]),
            "schooling": 0.2 * urban + 0.25 * own[2] - 0.2,
            "jobs": 0.1 * urban + 0.35 * own[3],
            "pay": 0.1 * urban + 0.08 * own[2] + 0.12 * own[4],
            "distance": 0.1 * urban + 0.2 * own[5],
            "owning": 0.9 - 0.35 * urban + 0.35 * own[6],
            # These four change the dependence between columns.
            "return_to_schooling": 0.3 + 0.06 * urban + 0.12 * own[7],
            "sex_gap": 0.25 - 0.05 * urban + 0.15 * own[8],
            "race_gap": 0.35 + 0.3 * own[9],
            "rich_live_far": 0.2 * own[10],
        }
        self._traits = {name: trait.astype(np.float32) for name, trait in traits.items()}
        diversity = np.exp(0.3 * (urban[:, None] - 1) * (np.arange(len(RACE_SHARES)) > 0))
        self._races = _slots(random.gamma(6 * RACE_SHARES * diversity) + 1e-3)
        typical = 6 / np.sqrt(1 + np.arange(N_INDUSTRIES))
        self._industries = _slots(random.gamma(typical, size=(n_areas, N_INDUSTRIES)))

    @property
    def schema(self) -> dict[str, dict[str, Any]]:
        """The ten columns and the area. The household and the weight are not released."""
        return {AREA: _labels(*self.areas), **COLUMNS}

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.chunk, range(self.n_chunks))

    def table(self) -> pa.Table:
        return pa.concat_tables(self)

    def chunk(self, index: int) -> pa.Table:
        """Whole households, in no order of area."""
        first_row = index * self.chunk_rows
        n = min(self.chunk_rows, self.n_rows - first_row)
        random = np.random.Generator(np.random.SFC64([self.seed, 1, index]))

        def uniform(size: int = n) -> NDArray[np.float32]:
            return random.random(size, np.float32)

        def bell(size: int = n) -> NDArray[np.float32]:
            """Logistic with variance 1, which is quicker to draw than a normal."""
            draws = uniform(size).clip(min=1e-7)
            return 0.55 * np.log(draws / (1 - draws))

        sizes = HOUSEHOLD_SIZES[random.integers(100, size=n // 2 + 64)]
        home = np.repeat(np.arange(len(sizes)), sizes)[:n]
        n_homes = home[-1] + 1
        homes = np.repeat(np.arange(len(self.areas)), random.multinomial(n_homes, self.shares))
        random.shuffle(homes)
        area = homes[home]
        local = {name: trait.take(area) for name, trait in self._traits.items()}
        race = self._races[homes * SLOTS + random.integers(SLOTS, size=n_homes)][home]
        standing = bell(n_homes)[home] - local["race_gap"] * ((race == 1) | (race == 2))

        age = 72 * uniform() ** local["youth"] + 27 * uniform() ** 6
        adult, male = age >= 16, uniform() < 0.52 - age / 1500
        youth, old_age = np.maximum(32 - age, 0) / 10, np.maximum(age - 57, 0) / 10
        schooling = 0.6 * standing + 0.8 * bell() + local["schooling"] - 0.1 * old_age
        education = np.minimum(
            1 + grade(schooling, [-1.2, -0.2, 0.5, 1.3]), grade(age, [6, 16, 19, 22, 24])
        )
        partnered = adult & (bell() < 0.9 - 1.6 * youth + 0.1 * standing)
        parted = bell() + 0.5 * old_age * ~male
        marital = partnered * (1 + grade(parted, [0.9]) + (parted > 0.9) * (parted + old_age > 2.6))

        works = adult & (bell() < 0.9 + local["jobs"] + 0.25 * schooling - 0.3 * youth - old_age)
        sector = SLOTS / (1 + np.exp(0.6 * male - 0.3 - 0.7 * schooling - 1.5 * bell()))
        industry = works * (1 + self._industries[area * SLOTS + sector.clip(max=255).astype(int)])
        luck = bell()
        log_pay = local["pay"] + local["return_to_schooling"] * schooling + 0.6 * luck
        log_pay += local["sex_gap"] * male - 0.55 * youth
        earns = works | (age > 62 + 3 * luck)
        income = (100 * np.rint(earns * np.exp(log_pay + 5.3) * (1 + works))).clip(max=10**6)
        commute = np.exp(2.9 + local["distance"] + local["rich_live_far"] * log_pay + 0.55 * bell())
        owner = bell(n_homes)[home] < 0.55 * local["owning"] + 0.4 * standing + (age - 40) / 60
        stayed = 365 * age * uniform() ** 2 * (0.25 + np.float32(0.5) * owner)

        def coded(name: str, codes: NDArray) -> pa.Array:
            return _coded(codes.astype(np.int8), COLUMNS[name]["categories"])

        return pa.table(
            {
                AREA: _coded(area.astype(np.int32), self._area_labels),
                HOUSEHOLD: first_row + home,
                WEIGHT: random.integers(1, MAX_WEIGHT + 1, n_homes, np.int16)[home],
                "age": age.astype(np.int16),
                "sex": coded("sex", male),
                "race": coded("race", race),
                "education": coded("education", education),
                "marital": coded("marital", marital),
                "industry": coded("industry", industry),
                "income": pa.array(income.astype(np.int32), mask=~adult),
                "commute": pa.array(
                    np.rint(10 * commute.clip(max=200), dtype=float) / 10, mask=~works
                ),
                "owner": owner,
                "moved_in": pa.array(CENSUS_DAY - stayed.astype(np.int32), pa.date32()),
            }
        )
