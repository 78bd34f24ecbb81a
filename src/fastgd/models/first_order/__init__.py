"""Gradient descent, mini-batch epochs and streams."""
