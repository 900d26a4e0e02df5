"""Reading what happened: net changes, patches, blame, merges and checkouts."""
