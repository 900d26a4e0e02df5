"""Runs: from settings to a plan, and from the plan to a sealed interval."""
