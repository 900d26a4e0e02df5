"""The daemon: protocol, peer attestation, policy, workspaces, commit, recovery and watch."""
