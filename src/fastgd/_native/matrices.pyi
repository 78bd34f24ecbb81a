from .passes import _Doubles

def coordinate_descent(
    hessian: _Doubles, l1: _Doubles, x: _Doubles, slope: _Doubles, tolerance: float, max_sweeps: int
) -> bool: ...
def equilibrate(matrix: _Doubles) -> tuple[_Doubles, _Doubles]:
    """`unit`, and `unit * matrix * unit` with ones on its diagonal, even where the matrix has zeros there."""
