"""The broker: the daemon and its protocol, the keeper, and beyond the seam the worker and the view."""
