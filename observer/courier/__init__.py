"""The courier: a client of the broker that carries its checkpoints to witnesses, and publishes its log."""
