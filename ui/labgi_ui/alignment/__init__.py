"""The alignment view, the calibrations, and the controls of the simulated bench."""
