"""Exact quantile regression, whose loss has no curvature for Newton's method to use."""
