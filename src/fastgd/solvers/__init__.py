"""Descent methods over an abstract objective: a direction and a step search under one driver."""
