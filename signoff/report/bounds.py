"""How often people may object, given that they objected to `k` of `n`."""

import math
from bisect import bisect_left

DOUBT = 0.05
"""The chance that a bound is too low. Bounds that are tested together share it."""


def upper_bound(n: int, k: int, doubt: float = DOUBT) -> float:
    """One-sided Clopper-Pearson: the rate at which `k` or fewer in `n` has that chance."""
    if k >= n:
        return 1.0
    low, high = k / n, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if _at_most(n, k, middle) <= doubt else (middle, high)
    return high


def needed(k: int, target: float, doubt: float = DOUBT) -> int:
    """The least `n` whose bound, with `k` objections, meets the target."""
    least = math.ceil(k / target) + 1
    sizes = range(least, 4 * least + math.ceil(-4 * math.log(doubt) / target))
    return sizes[bisect_left(sizes, True, key=lambda n: _at_most(n, k, target) <= doubt)]


def percent(rate: float) -> str:
    """Rounded up, so that a bound never reads better than it is."""
    return f"{math.ceil(round(rate * 1000, 6)) / 10:g}%"


def _at_most(n: int, k: int, rate: float) -> float:
    """The binomial sum. At a rate of at least k/n its terms shrink, so most can be skipped."""
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    total = term = math.exp(ways + k * math.log(rate) + (n - k) * math.log1p(-rate))
    for count in range(k, 0, -1):
        term *= count * (1 - rate) / ((n - count + 1) * rate)
        if term <= total * 1e-15:
            break
        total += term
    return total
