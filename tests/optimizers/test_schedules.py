import doctest
import pickle

import numpy as np
import pytest

import fastgd
from fastgd import schedules
from fastgd.schedules import cosine, exponential, inverse_time, linear, rates, warmup


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (inverse_time(6), [6, 3, 2, 1.5, 1.2]),
        (inverse_time(6, decay=0.5), [6, 4, 3, 2.4, 2]),
        (exponential(8, 0.5), [8, 4, 2, 1, 0.5]),
        (linear(3, 3), [3, 2, 1, 0, 0]),
        (linear(1, 2, end=5), [1, 3, 5, 5, 5]),
        (cosine(5, 3, end=1), [5, 4, 2, 1, 1]),
        (warmup(3, 3), [1, 2, 3, 3, 3]),
        (warmup(linear(4, 4), 2), [2, 4, 4, 3, 2]),
    ],
    ids=repr,
)
def test_rates_for_one_count_or_many(schedule, expected):
    assert [schedule(t) for t in range(5)] == pytest.approx(expected)
    assert schedule(np.arange(5)) == pytest.approx(expected)
    assert (
        pickle.loads(pickle.dumps(schedule)) == schedule == schedules.from_plain(schedules.to_plain(schedule))
    )


def test_rates_of_numbers_and_of_functions_that_take_one_count():
    def drop(t):
        return 1 if t < 2 else 0.5

    assert rates(2, np.arange(2)).tolist() == [2, 2]
    assert rates(warmup(drop, 2), np.arange(5)).tolist() == [0.5, 1, 1, 1, 0.5]
    with pytest.raises(ValueError, match="at step 2"):
        rates(lambda t: 1 - t, np.arange(3))


def test_an_optimizer_counts_from_zero_and_its_rate_can_be_set():
    p = np.zeros(1)
    optimizer = fastgd.SGD(p, lr=lambda t: 10**t)
    for _ in range(3):
        optimizer.step([-1])
    optimizer.lr = 0.5
    optimizer.step([-1])
    assert (p[0], optimizer.lr, optimizer.step_count) == (111.5, 0.5, 4)


@pytest.mark.parametrize("rate", [-1, np.nan, np.inf])
def test_a_bad_scheduled_rate_changes_nothing(rate):
    optimizer = fastgd.SGD(p := np.zeros(1), lr=lambda t: rate)
    with pytest.raises(ValueError, match="the schedule gave"):
        optimizer.step([1])
    assert p[0] == optimizer.step_count == 0


@pytest.mark.parametrize(
    ("make", "arguments", "name"),
    [
        (linear, (1, 0), "steps"),
        (cosine, (-1, 5), "lr"),
        (exponential, (1, 2), "gamma"),
        (warmup, (1, 1.5), "steps"),
    ],
)
def test_bad_arguments_are_named(make, arguments, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        make(*arguments)


def test_docstring_example():
    failed, attempted = doctest.testmod(schedules)
    assert attempted and not failed
