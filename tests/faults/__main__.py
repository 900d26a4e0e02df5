"""The full campaign: `python -m tests.faults --cuts 10000 --kills 500`. It stops at the first broken promise."""

import time
from argparse import ArgumentParser
from collections import Counter
from itertools import count

from tests.faults import admissions, cuts, failures
from tests.faults.admit_kills import kill_admit
from tests.faults.kills import kill_broker

_CUTS_PER_WORKLOAD, _KILLS_PER_SITE = 25, 10
# Two workloads in so many, one with a person and one without, are cut at every one of its crash points.
_THOROUGH_EVERY = 100


def _repeat(title, unit, wanted, first_seed, run):
    """`run` takes a seed and how many are still wanted."""
    total, began = Counter(), time.monotonic()
    for seed in count(first_seed):
        if total[unit] >= wanted:
            break
        total += run(seed, wanted - total[unit]) + Counter(seeds=1)
        figures = ", ".join(f"{number:,} {kind}" for kind, number in sorted(total.items()))
        print(f"{title}: {figures}; {time.monotonic() - began:.0f} s", flush=True)


def _cut_broker(seed, wanted):
    return cuts.cut_broker(seed, wanted if seed % _THOROUGH_EVERY < 2 else min(wanted, _CUTS_PER_WORKLOAD))


def _failing(steps_of, fail_one):
    known = set()
    return lambda seed, _: failures.fail_each(fail_one, seed, failures.new_sites(steps_of(seed), known))


def main():
    parser = ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--cuts", type=int, default=0, help="power cuts for the broker, and a tenth for a store")
    parser.add_argument("--kills", type=int, default=0, help="kills of the broker, and a fifth as many of admit")
    parser.add_argument("--failures", type=int, default=0, help="workloads in which each new kind of step fails")
    parser.add_argument("--seed", type=int, default=0, help="the first workload")
    parser.add_argument("--point", type=int, help="cut only the broker's first workload, at this crash point")
    options = parser.parse_args()
    if options.point is not None:
        print(dict(cuts.cut_broker(options.seed, only=options.point)))
    parts = (
        ("broker", "cuts", options.cuts, _cut_broker),
        ("store", "cuts", options.cuts // 10, admissions.cut_store),
        ("broker", "seeds", options.failures, _failing(failures.steps_of, failures.fail_broker)),
        ("store", "seeds", options.failures, _failing(admissions.steps_of, admissions.fail_store)),
        ("broker", "kills", options.kills, lambda seed, wanted: kill_broker(seed, min(wanted, _KILLS_PER_SITE))),
        ("store", "kills of admit", options.kills // 5, kill_admit),
    )
    for title, unit, wanted, run in parts:
        _repeat(title, unit, wanted, options.seed, run)


main()
