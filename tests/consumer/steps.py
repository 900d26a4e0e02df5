"""What the consumer's tests do again and again."""

import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout

from observer.cli.main import main
from tests.consumer.stores import PASSWORD, Files, contents_of
from tests.support.site import Site

WORK = "echo 1 | observer write src/a; echo 2 | observer write src/b; observer mv src/a src/c; observer rm x; true"


class Consumer(Site):
    """Commands that start no agent and no CMD run in this process, which saves a start of Python for each."""

    stores = Files()

    def __call__(self, *arguments, status=0, **options):
        is_quick = arguments[0] in ("declare", "trust", "export", "open", "seal", "broker") or (
            arguments[0] == "admit" and "--" not in arguments
        )
        if options or not is_quick or os.environ["OBSERVER_HOME"] != str(self.home):
            result = super().__call__(*arguments, status=status, **options)
        else:
            out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
            with chdir(self.workspace), redirect_stdout(out), redirect_stderr(err):
                code = main([*map(os.fspath, arguments)])
            result = subprocess.CompletedProcess(arguments, code, *(s.buffer.getvalue().decode() for s in (out, err)))
            assert status in (None, code), result
        assert PASSWORD not in result.stdout + result.stderr
        return result

    def close(self):
        self("broker", "stop", status=None)

    def location(self, name="store.db"):
        return self.stores.location(self.out / name)

    def store(self, name="store.db"):
        self("admit", "--init", "--store", location := self.location(name), "--trust", self.trust())
        return location

    def bundle_of(self, script, *options, name="bundle"):
        self.agent(script, "--bundle", self.out / name, *options)
        return self.out / name


def declared_run(site, store, declared=(), given=(), script=WORK, name="bundle"):
    declaration = site.save(f"{name}.json", "declare", "--store", store, *declared)
    site.run(script, "--declaration", declaration, "--bundle", site.out / name, *given)
    return site.out / name


def refusal(site, bundle, store, *options, status=1):
    before = contents_of(store)
    message = site("admit", bundle, "--store", store, *options, status=status).stderr
    assert contents_of(store) == before
    return message


def policy(site, text=""):
    (site.out / "policy.toml").write_text(text)
    return "--policy", site.out / "policy.toml"


def written(site, client, name, *paths):
    """The bundle of an unconfined client that writes these files. It takes far less time than a run."""
    with client.open(site.workspace) as interval:
        for path in paths:
            interval.write(path, name.encode())
    return site.export(name=name)
