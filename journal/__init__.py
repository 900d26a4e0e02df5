"""Evidence: records, roots, the chain, the log, signatures, their storage and the verifier."""
