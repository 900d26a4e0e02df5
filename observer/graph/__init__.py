"""Which agents touched which resources, in which order, and how they met."""
