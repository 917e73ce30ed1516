"""Light and objects, generated once for both training and the simulated bench."""
