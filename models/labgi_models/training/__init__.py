"""Training recipes for every shipped network, and the loop that runs them."""
