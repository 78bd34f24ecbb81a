"""The linear support vector machine."""

from fastgd.data import Schema, Source
from fastgd.models.api.estimators import _Classifier
from fastgd.models.api.parameters import with_parameters
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import Family
from fastgd.models.problem.piecewise import SquaredHinge
from fastgd.models.problem.settings import Settings


@with_parameters
class LinearSVC(_Classifier):
    """A linear support vector classifier. With more than two classes, each is set against the rest.

    A row costs max(0, 1 - margin)², where the margin is the decision function, negated for the first of two
    classes.

    Args:
        alpha: The strength of the penalty, which is what widens the margin. scikit-learn's `C` is
            1 / (alpha * the sum of the weights).
        class_weight: A dict from label to weight, or "balanced" to give each class the same total weight.

    The other parameters and the attributes are `LinearRegression`'s, with `classes_` as well.

    Example:
        >>> LinearSVC().fit([[0], [1], [3], [4]], list("aabb")).decision_function([[1], [3]]).round(2)
        array([-1.,  1.])
    """

    __module__ = "fastgd"

    alpha: float | str = 1e-4

    def _fitted_design(self, source: Source, settings: Settings) -> Design:
        raise ValueError(
            "LinearSVC is no statistical model, so it has no standard errors or residuals; "
            "use LogisticRegression."
        )

    def _family_for(self, schema: Schema) -> Family:
        n_classes = self._count_classes(schema)
        return SquaredHinge(parameter=1.0) if n_classes == 2 else SquaredHinge(n_outputs=n_classes)
