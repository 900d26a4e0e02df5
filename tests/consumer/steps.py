"""What the consumer's tests do again and again."""

from tests.consumer.stores import PASSWORD, Files, contents_of
from tests.support.site import Site

WORK = "echo 1 | observer write src/a; echo 2 | observer write src/b; observer mv src/a src/c; observer rm x; true"


class Consumer(Site):
    """Commands that start no agent and no CMD run in this process, which saves a start of Python for each."""

    stores = Files()

    def __call__(self, *arguments, **options):
        is_quick = arguments[0] in ("admit", "broker", "declare", "export", "open", "seal", "show", "trust")
        run = self.in_process if is_quick and not self.needs_process(arguments, options) else super().__call__
        result = run(*arguments, **options)
        assert PASSWORD not in result.stdout + result.stderr
        return result

    def query(self, *arguments, **options):
        return self(*arguments, **options)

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
