from .passes import _Doubles

def penalised_gap(
    coef: _Doubles,
    slopes: _Doubles,
    noise: _Doubles,
    l1: _Doubles,
    l2: _Doubles,
    bounds: _Doubles | None,
    loss: float,
    cost: float,
) -> float:
    """See `duality_gap`. The first three are outputs x coordinates."""
