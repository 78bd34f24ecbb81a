"""The estimators' side of absorbed effects: what they go with, and what a fit reports of them."""

from fastgd.data import Schema
from fastgd.errors import SeparationWarning, warn
from fastgd.models.problem.families import Family
from fastgd.models.problem.settings import Settings, Solution

FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "tweedie", "negative_binomial")
AS_COLUMNS = "The factors can be ordinary terms instead, such as C(firm)."
COLLINEAR = (
    "These columns are constant, or combinations of the absorbed effects and of earlier columns: {}. The "
    "data do not determine their coefficients, so those are zero, and the rest are as without them."
)


def check_absorbing(schema: Schema, family: Family, settings: Settings) -> None:
    if family.name not in FAMILIES or family.n_outputs > 1 or schema.n_targets is not None:
        raise ValueError(
            f"Effects can be absorbed by least squares, GLM and two-class logistic regression. {AS_COLUMNS}"
        )
    if settings.solver not in ("auto", "newton"):
        raise ValueError(
            f"Absorbed effects are fitted by Newton's method, so solver={settings.solver!r} does not apply. "
            f"Use solver='auto'. {AS_COLUMNS}"
        )
    if settings.selection is not None:
        raise ValueError(
            f"Held-out rows may have levels that the others lack, so alpha={settings.selection!r} does not "
            f"go with absorbed effects. Give alpha as a number. {AS_COLUMNS}"
        )


def warn_of_separated_rows(solution: Solution, schema: Schema) -> None:
    if solution.effects is not None and (n_rows := solution.effects.n_separated):
        warn(
            f"The effects of {', '.join(schema.absorbed)} predict the outcomes of {n_rows} rows perfectly, "
            "as where all of a level's responses are zero. The best effects for those levels are infinite, "
            "so the slopes are as without those rows.",
            SeparationWarning,
        )
