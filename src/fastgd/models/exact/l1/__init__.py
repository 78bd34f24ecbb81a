"""Exact fits under a penalty that is not smooth: the lasso, the elastic net and bounds."""
