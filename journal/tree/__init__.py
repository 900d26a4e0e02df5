"""The root of a workspace: a Merkle tree that can be changed and checked in part."""
