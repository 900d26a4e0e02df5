"""Fuzz targets. Each module has `seeds()`, and `check(data)`, which raises if the product mishandles `data`."""

TARGETS = ("bundle", "fuse", "journal_frames", "proxy", "socket_requests")
