import os

import pytest

from journal import clock
from tests.consumer.steps import policy, refusal


def test_each_rule_names_itself_with_expected_and_actual(site, monkeypatch):
    store, uid = site.store(), os.geteuid()
    site.host("git init -q; mkdir docs; echo > docs/old.pem; echo > README")
    bundle = site.bundle_of("mkdir -p src/new; echo > src/new/a; mv docs/old.pem src/new/b; touch README; git add src")
    now = clock.now()
    for text, seconds_later, parts in (
        ("principals = [7, 8]", 0, [f"principals: expected one of 7, 8, but it is {uid}"]),
        ("custody = 'separate'", 0, ["custody: expected separate, but it is user"]),
        ("max_age = 3600", 7200, ["max_age: expected a seal of the last 3600 seconds"]),
        ("max_age = 3600", -7200, ["max_age: expected", "clocks"]),
        ("scope = ['src']", 0, ["scope: expected no change beyond src", "changed docs/old.pem"]),
        ("forbidden = ['*.pem']", 0, ["forbidden: expected no change to *.pem", "rename", "docs/old.pem"]),
        ("forbidden = ['/src/new/b']", 0, ["forbidden: expected", "changed src/new/b"]),
        ("forbidden = ['.git/index']", 0, ["changed .git/index"]),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda time=clock.later(now, seconds_later): time)  # noqa: B008
            message = refusal(site, bundle, store, *policy(site, text))
        assert all(part in message for part in parts), message
    met = f"principals = [7, {uid}]\nmax_age = 3600\nscope = ['src/new', 'docs/']\nforbidden = ['README', '*.lock']"
    site("admit", bundle, "--store", store, *policy(site, met))


@pytest.mark.parametrize(
    ("script", "options", "refused", "accepted"),
    [
        ("mv a b", [], ["*.pem", "/a/deep/key", "b/**", "/*/deep", "/**/key"], ["/c/key", "/key", "c/**"]),
        ("mv a b", ["--deny", "*.pem"], ["*.key"], ["*.pem"]),
        ("mv a b", ["--deny", "*.pem", "--allow", "/b"], ["*.pem"], []),
        ("mkdir -p n/d; echo > n/d/f; mv n m", [], ["/m/d/f"], ["*.pem", "/m/d/g"]),
        ("mkdir n; mv a n/a; mv n m", [], ["/m/a/key"], ["/m/b/key"]),
    ],
)
def test_a_renamed_folder_carries_nothing_past_a_forbidden_pattern(site, script, options, refused, accepted):
    store = site.store()
    site.host("mkdir -p a/deep; echo > a/deep/file")
    bundle = site.bundle_of(script, *options)
    for pattern in refused:
        assert f"no change to {pattern}" in refusal(site, bundle, store, *policy(site, f"forbidden = ['{pattern}']"))
    site("admit", bundle, "--store", store, *policy(site, f"forbidden = {accepted}"))


def test_other_actors_are_tolerated_by_name_and_held_to_the_forbidden_paths(site, client):
    store, actor = site.store(), f"client:{os.geteuid()}"
    with site.held_run(options=["--bundle", site.out / "bundle"]), client.open(site.workspace) as interval:
        interval.write("\x1b[2Jf", b"")
    bundle, tolerant = site.out / "bundle", f"accept_other_actors = ['{actor}']"
    message = refusal(site, bundle, store, *policy(site, "accept_other_actors = ['client:7']"))
    assert f"other actors: expected client:7, but {actor}" in message
    message = refusal(site, bundle, store, *policy(site, f"{tolerant}\nforbidden = ['*f']"))
    assert f"by {actor}) changed \\x1b[2Jf" in message
    site("admit", bundle, "--store", store, *policy(site, tolerant))
