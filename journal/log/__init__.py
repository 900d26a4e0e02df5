"""The log of commitments and seals: RFC 6962 proofs, checkpoints and pinned heads."""
