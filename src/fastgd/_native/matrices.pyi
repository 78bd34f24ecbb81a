from .passes import _Doubles

def equilibrate(matrix: _Doubles) -> tuple[_Doubles, _Doubles]:
    """`unit`, and `unit * matrix * unit` with ones on its diagonal, even where the matrix has zeros there."""
