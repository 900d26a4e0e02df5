"""What travels on the socket. Nothing here does I/O."""
