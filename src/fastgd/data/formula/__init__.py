"""Formulas: from the columns of any table to a design whose factors stay integer codes.

formulaic parses the text and supplies the transforms. `learning` fits their state and finds the levels, and
`FormulaSchema` then turns each piece of a table into a block, wherever that piece is.
"""

from fastgd.data.formula.learning import open_formula, reopen_formula
from fastgd.data.formula.parsing import calls_python
from fastgd.data.formula.schema import FormulaSchema

__all__ = ["FormulaSchema", "calls_python", "open_formula", "reopen_formula"]
