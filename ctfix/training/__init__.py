"""Training the corrections' networks: a `Recipe` makes examples and losses, `loop` optimises."""
