"""Training as a user asks for it: which model, from which weights, on whose data."""
