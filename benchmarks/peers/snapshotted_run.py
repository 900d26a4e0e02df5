"""`snapshotted_run.py TREE SESSION`: nono runs `true` between two snapshots, with nothing ignored."""

import os
import sys

from nono_py import AccessMode, CapabilitySet, ExclusionConfig, SnapshotManager, sandboxed_exec

tree, session = sys.argv[1:]
snapshots = SnapshotManager(session, [tree], ExclusionConfig(use_gitignore=False))
snapshots.create_baseline()
capabilities = CapabilitySet()
capabilities.allow_path(tree, AccessMode.READ_WRITE)
for folder in filter(os.path.exists, ("/usr", "/lib", "/lib64", "/etc")):
    capabilities.allow_path(folder, AccessMode.READ)
capabilities.block_network()
status = sandboxed_exec(capabilities, ["/usr/bin/true"], cwd=tree).exit_code
snapshots.create_incremental()
sys.exit(status)
