"""The estimators: they open the data, hand a design to a solver, and keep what it found."""
