"""The models and settings that absorbed effects go with."""

from fastgd.data import Schema
from fastgd.models.problem.families import Family
from fastgd.models.problem.settings import Settings

FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "tweedie", "negative_binomial")
AS_COLUMNS = "The factors can be ordinary terms instead, such as C(firm)."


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
