"""The view: the FUSE mount that a run sees in place of its workspace. It belongs to the worker's side."""
