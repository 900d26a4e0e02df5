"""The boundary probe: one workload, run confined and unconfined, and judged from outside."""
