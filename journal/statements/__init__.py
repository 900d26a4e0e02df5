"""Evidence as in-toto statements, for other people's tools. Nothing here does I/O or reads a clock."""
