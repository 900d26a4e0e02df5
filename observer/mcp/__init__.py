"""`observer mcp`: file tools on the client. Only `server` needs the SDK."""
