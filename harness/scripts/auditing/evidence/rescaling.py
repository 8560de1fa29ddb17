"""Finds scored items whose features are those of trained items, on another scale.

    train_x = standardised(x[:600])
    test_x = standardised(x[400:])      # No row is in `train_x`, yet 200 nodes are shared.

Scaling and shifting a column keeps the order of its values, and the ratios of their differences.
So both tables are standardised, and each scored row is paired with the nearest trained row. Two
true pairs give the exact scale and shift of every column, which then fit all the other true pairs
to within rounding. The rows of unrelated items come near each other, but seldom so near.

Every table in this file has a row for each item, and a few columns of the features.
"""

from itertools import combinations

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.repeats import Repeats

#: To save time, only about this many scored rows are looked for.
_MOST_SCORED = 200
#: A scale and a shift are worked out from every two of this many of the surest pairs.
_PAIRS_TO_TRY = 24
#: Two values are equal if they differ by less than this many standard deviations.
_ROUNDING = 1e-4


def repeats_after_rescaling(trained: Array, scored: Array, training_size: int) -> Repeats | None:
    """How many scored rows are rescaled trained rows, if that is more than duplicates explain."""
    scored = scored[:: max(1, len(scored) // _MOST_SCORED)]
    trained, scored = trained.astype(float), scored.astype(float)
    training_size = min(training_size, len(trained))
    repeats = _repeats_with_scaled_columns(trained, scored, training_size)
    if repeats is None:  # One loading may have normalised each row instead.
        repeats = _repeats_with_scaled_columns(_unit(trained), _unit(scored), training_size)
    return repeats


def _repeats_with_scaled_columns(
    trained: Array, scored: Array, training_size: int
) -> Repeats | None:
    is_continuous = _are_continuous(trained) & _are_continuous(scored)
    if is_continuous.sum() < 2:
        return None
    trained = _standardised(np.unique(trained[:, is_continuous], axis=0))
    scored = _standardised(scored[:, is_continuous])
    # Rows on one straight line, as with evenly spaced times, fit any other such rows.
    if np.linalg.matrix_rank(np.cov(trained.T), tol=_ROUNDING) < 2:
        return None

    scored = _on_scale_of(trained, scored)
    nearest = _nearest_rows(trained, scored)
    shared = int(_are_equal(scored, trained[nearest]).sum())
    rate_of_duplicates = max(0, 1 - len(trained) / training_size)
    rate_in_training = rate_of_duplicates + _rate_of_near_duplicates(trained)
    rate_in_scoring = 1 - len(np.unique(scored, axis=0)) / len(scored)
    # Either set shows how often the data repeats. The higher rate is the safer against false leaks.
    rate = max(rate_in_training, rate_in_scoring)
    repeats = Repeats(scored=len(scored), shared=shared, by_chance=len(scored) * rate)
    return repeats if repeats.are_too_many else None


def _rate_of_near_duplicates(trained: Array) -> float:
    """The share of distinct rows that equal another to within rounding, as on a crowded curve."""
    is_sampled = np.zeros(len(trained), bool)
    is_sampled[:: max(2, len(trained) // _MOST_SCORED)] = True
    sample, others = trained[is_sampled], trained[~is_sampled]
    return float(_are_equal(sample, others[_nearest_rows(others, sample)]).mean())


def _on_scale_of(trained: Array, scored: Array) -> Array:
    """The scored rows, scaled and shifted so that as many as possible equal a trained row."""
    partners = trained[_nearest_rows(trained, scored)]
    surest_first = np.argsort([_ambiguity(trained, row) for row in scored])
    best, most_equal = scored, 0
    for first, second in combinations(surest_first[:_PAIRS_TO_TRY], 2):
        scored_step = scored[second] - scored[first]
        trained_step = partners[second] - partners[first]
        if not (scored_step * trained_step > 0).all():  # Rescaling keeps each column's order.
            continue
        rescaled = partners[first] + (scored - scored[first]) * trained_step / scored_step
        equal_count = int(_are_equal(rescaled, partners).sum())
        if equal_count > most_equal:
            best, most_equal = rescaled, equal_count
    return best


def _ambiguity(trained: Array, row: Array) -> float:
    """Near 0 if one trained row is far nearer to this row than any other, and 1 for a tie."""
    squared_distances = ((trained - row) ** 2).sum(1)
    nearest, next_nearest = np.partition(squared_distances, 1)[:2]
    return float(nearest / max(next_nearest, _ROUNDING**2))


def _are_continuous(table: Array) -> Array:
    """For each column, whether most rows have a value of their own, unlike in a one-hot code."""
    rows = np.unique(table, axis=0)
    value_counts = np.array([len(np.unique(column)) for column in rows.T])
    is_continuous: Array = (value_counts > len(rows) / 2) & (value_counts > 2)
    return is_continuous


def _standardised(table: Array) -> Array:
    standardised: Array = (table - table.mean(0)) / table.std(0)
    return standardised


def _unit(table: Array) -> Array:
    """Each row divided by its length. A row of zeros stays as it is."""
    lengths = np.linalg.norm(table, axis=1, keepdims=True)
    rows: Array = table / np.where(lengths > 0, lengths, 1)
    return rows


def _nearest_rows(trained: Array, scored: Array) -> Array:
    """For each scored row, the number of the nearest trained row."""
    # This is the squared distance, without a term that is the same for all trained rows.
    squared_lengths = (trained**2).sum(1)
    return np.array([np.argmin(squared_lengths - 2 * (trained @ row)) for row in scored])


def _are_equal(first: Array, second: Array) -> Array:
    return np.asarray((np.abs(first - second) < _ROUNDING).all(1))
