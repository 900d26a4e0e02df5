"""Observer beside its baselines, in one run."""
