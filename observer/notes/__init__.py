"""What agents say of themselves: taking it from a harness, setting it beside the records, and summing it up."""
