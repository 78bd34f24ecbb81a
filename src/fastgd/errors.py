"""The errors and warnings that are fastgd's own."""


class DivergenceError(ArithmeticError):
    """Training blew up, which almost always means that the learning rate is too large."""


class SeparationWarning(UserWarning):
    """Some columns predict outcomes perfectly, so their best coefficients are infinite."""


class CollinearityWarning(UserWarning):
    """Some columns are combinations of others, so the data do not determine their coefficients."""
