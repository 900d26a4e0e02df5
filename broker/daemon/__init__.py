"""The process: sockets, peers, sessions and scheduling."""
