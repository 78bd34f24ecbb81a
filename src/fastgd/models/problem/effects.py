"""What a fit finds out about its absorbed factors."""

from typing import NamedTuple

from fastgd.data.block import Array


class Effects(NamedTuple):
    """The fixed effects of a fit.

    Attributes:
        values: One for each level of each factor in turn.
        in_regressors: The effects that each regressor holds, from which `summary` starts its projection.
        n_singletons: The rows left out because each was alone in some level.
        n_separated: The rows at an end of y's range that the effects fit perfectly.
        n_by_columns: Further such rows, which need some columns too.
    """

    values: Array
    in_regressors: Array
    n_singletons: int
    n_separated: int
    n_by_columns: int
