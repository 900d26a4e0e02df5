"""In-toto statements for other people's tools, and what receipts share with them. No I/O, and no clock."""
