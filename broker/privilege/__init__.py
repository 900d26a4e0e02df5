"""Keeping the key apart from users' files: the worker's side of the seam, in this process or in one for each user."""
