"""`python racers.py COUNT STORE BUNDLE` admits from so many processes at once, and prints what each was told."""

import multiprocessing
import os
import sys
from pathlib import Path

from observer import AdmissionPolicy, ObserverError
from observer.admission.api import open_store
from tests.support.admitting import admit


def race(store, lines, barrier):
    def waiting_at_the_end():
        yield from lines
        # All have read the store and verified the bundle before any can decide.
        barrier.wait(120)

    try:
        admit(waiting_at_the_end(), store, AdmissionPolicy(accept_unconfined=True))
        answer = "admitted"
    except ObserverError as error:
        answer = error.kind
    os.write(1, f"{answer}\n".encode())


if __name__ == "__main__":
    count, forking = int(sys.argv[1]), multiprocessing.get_context("fork")
    arguments = open_store(sys.argv[2]), Path(sys.argv[3]).read_bytes().splitlines(), forking.Barrier(count)
    for _ in range(count):
        forking.Process(target=race, args=arguments).start()
