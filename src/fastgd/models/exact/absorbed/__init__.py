"""Fits with absorbed fixed effects: factors that are projected out, and so never become columns."""
