"""What the journal says happened to each path, and what would take it back."""
