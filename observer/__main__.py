from observer.cli.main import entry

raise SystemExit(entry())
