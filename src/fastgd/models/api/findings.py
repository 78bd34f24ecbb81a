"""The warnings for what a fit found."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.errors import CollinearityWarning, SeparationWarning, warn
from fastgd.models.problem.settings import Solution

MOST_NAMED = 20


def warn_of(solution: Solution, schema: Schema) -> None:
    if solution.effects is not None and (n_rows := solution.effects.n_separated):
        warn(
            f"The effects of {', '.join(schema.absorbed)} predict the outcomes of {n_rows} rows perfectly, "
            "as where all of a level's responses are zero. The best effects for those levels are infinite, "
            "so the slopes are as without those rows.",
            SeparationWarning,
        )
    if len(solution.collinear) and schema.absorbed:
        warn(
            "These columns are constant, or combinations of the absorbed effects and of earlier columns: "
            f"{_listed(solution.collinear, schema)}. The data do not determine their coefficients, so those "
            "are zero, and the rest are as without them.",
            CollinearityWarning,
        )
    elif len(solution.collinear):
        warn(
            f"These columns are constant or combinations of others: {_listed(solution.collinear, schema)}. "
            "The data do not determine their coefficients, so the smallest that fit were chosen; "
            "predictions are not affected. Drop the redundant columns, or set alpha > 0.",
            CollinearityWarning,
        )
    if len(solution.separated):
        warn(
            f"The outcomes of some rows are predicted perfectly by {_listed(solution.separated, schema)}. "
            "The best coefficients for these are infinite, so the fit stopped once the predictions had "
            "settled. For finite ones, set alpha > 0.",
            SeparationWarning,
        )
    if solution.trouble:
        warn(f"The fit did not converge. {solution.trouble}", ConvergenceWarning)


def _listed(columns: Array, schema: Schema) -> str:
    names = [*schema.names(), "the intercept"]
    columns = np.sort(columns[columns < schema.n_columns] if len(columns) > 1 else columns)
    more = f" and {len(columns) - MOST_NAMED} more" if len(columns) > MOST_NAMED else ""
    return ", ".join(names[column] for column in columns[:MOST_NAMED]) + more
