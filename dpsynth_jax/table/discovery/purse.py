"""How much of the budget discovery may spend on one column."""

from collections.abc import Collection
from typing import NamedTuple

from dpsynth_jax.privacy.curator import Curator

# The rest of each column's even share is kept for the synthesizer, whatever discovery needs.
DISCOVERY_SHARE = 0.85


class Need(NamedTuple):
    """Noise of sd n / `sharpness` is worth up to `share` of a column's even share of the budget."""

    sharpness: float
    share: float


class Purse:
    def __init__(self, curator: Curator, n_columns: int) -> None:
        self.curator = curator
        self._even = float(curator.total.amount) / n_columns
        self.left = DISCOVERY_SHARE * self._even

    def offer(self, *needs: Need) -> float:
        """Enough for the greatest of the needs. Large tables meet theirs for almost nothing."""
        wanted = max(
            min(self.curator.price(self.curator.n_rows / need.sharpness), need.share * self._even)
            for need in needs
        )
        return min(wanted, 0.7 * self.left)

    def pay(self, amount: float) -> float:
        self.left -= amount
        return amount

    def take(self, *needs: Need) -> float:
        return self.pay(self.offer(*needs))

    def hand_over(self, others: Collection["Purse"]) -> None:
        """Leave what a column with nothing to learn has not spent to the other columns."""
        for other in others:
            other.left += self.left / len(others)
            other._even += self.left / len(others) / DISCOVERY_SHARE
