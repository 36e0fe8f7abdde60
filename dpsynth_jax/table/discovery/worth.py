"""What a column's labels are worth: nothing for identifiers, and more if they just miss."""

import enum

import numpy as np

from dpsynth_jax.privacy import Cost, calibrate
from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.table.discovery.bounds import PLAUSIBLE
from dpsynth_jax.table.discovery.labels import count_repeats
from dpsynth_jax.table.discovery.purse import Need, Purse
from dpsynth_jax.table.records import Records

LABEL_NEEDS = Need(20_000, 0.4), Need(50, 0.55)
REPEATS_NEEDS = Need(40, 0.03), Need(12, 0.15)
# In a longer table, counting the repeats would cost more time than the budget saved is worth.
MOST_SCREENED_ROWS = 2**18
# In one too short for that count, it is worth all to bring the threshold within these shares.
STRAINED, HOPELESS = 0.4, 0.8


class Worth(enum.Enum):
    NOTHING = enum.auto()
    USUAL = enum.auto()
    ALL = enum.auto()

    def take(self, purse: Purse) -> float:
        return purse.pay(purse.left) if self is Worth.ALL else purse.take(*LABEL_NEEDS)


def _threshold(curator: Curator, amount: float, delta: float) -> int:
    """About how many rows a label needs, if `amount` is spent on their counts."""
    neighbours, cost = curator.neighbours, Cost(np.float64(amount), curator.total.pure)
    tail = calibrate(neighbours.histogram, cost).tail(delta / neighbours.reach)
    return 2 * neighbours.reach + int(tail)


def appraise_labels(records: Records, name: str, purse: Purse, delta: float) -> Worth:
    """Judge by a noisy count of how often labels repeat, where that is cheap."""
    curator, n_rows = purse.curator, purse.curator.n_rows
    if n_rows > MOST_SCREENED_ROWS:
        return Worth.USUAL
    amount = purse.offer(*REPEATS_NEEDS)
    amount = purse.pay(amount * (amount >= curator.price(n_rows / REPEATS_NEEDS[1].sharpness)))
    lowest, usual = (_threshold(curator, a, delta) for a in (purse.left, purse.offer(*LABEL_NEEDS)))
    if not amount:
        needs_all = STRAINED * n_rows < usual and lowest < HOPELESS * n_rows
        return Worth.ALL if needs_all else Worth.USUAL

    counts = count_repeats(records, name, (1, lowest, usual))
    noisy = curator.histogram("repeats of labels", counts, amount)
    distinct, _, within_reach, passing = noisy.values
    is_unique = distinct > n_rows / 2 and noisy.surprise(distinct) > 2 * PLAUSIBLE
    if is_unique and noisy.surprise(within_reach + passing, 2) < PLAUSIBLE:
        return Worth.NOTHING
    just_miss = noisy.surprise(within_reach) > PLAUSIBLE and passing < 2 * within_reach
    return Worth.ALL if just_miss else Worth.USUAL
