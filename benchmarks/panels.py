"""Panels of people, firms and years, from well to poorly connected."""

import numpy as np
import pandas as pd

KINDS = ("random firms", "firms in rotation", "few movers")
YEARS, PEOPLE_PER_FIRM = 10, 23


def panel(kind, n_rows, seed=0):
    """Two regressors that are correlated with the effects, a normal response `y` and a Poisson `count`."""
    rng = np.random.default_rng(seed)
    n_people = n_rows // YEARS
    n_firms = max(round(n_people / PEOPLE_PER_FIRM), 2)
    person, year = np.divmod(np.arange(n_people * YEARS), YEARS)
    firm = rng.integers(n_firms, size=len(person))
    if kind == "firms in rotation":
        firm = np.arange(len(person)) % n_firms
    elif kind == "few movers":  # each year one in two hundred moves, to a firm nearby
        moves = (rng.random(len(person)) < 0.005) * rng.integers(-20, 21, len(person))
        firm = ((firm[::YEARS, None] + moves.reshape(-1, YEARS).cumsum(axis=1)) % n_firms).ravel()
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in (person, firm, year))
    x1, x2 = rng.normal(size=(2, len(person))) + 0.3 * effects
    predictor = x1 - 0.5 * x2 + effects
    y, count = predictor + rng.normal(size=len(person)), rng.poisson(np.exp(0.5 + 0.3 * predictor))
    return pd.DataFrame(
        {"person": person, "firm": firm, "year": year, "x1": x1, "x2": x2, "y": y, "count": count}
    )
