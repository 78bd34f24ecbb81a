"""The optimum: prepare, solve, certify, report."""
