"""Standard errors, tests and measures of fit, from a design and its coefficients."""
