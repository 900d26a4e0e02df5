"""Each command's options. They load nothing that the command itself needs."""
