"""Tying the difference between two commits to what intervals observed."""
