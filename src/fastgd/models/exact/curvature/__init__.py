"""Ways to solve with the Hessian."""
