"""Many runs or many methods at once: plans, sweeps and comparisons."""
