"""What is minimised: a design, a family and a penalty."""
