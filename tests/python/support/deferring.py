"""Patches the test's own process as a worker is patched."""

import contextlib

from feedline._workers import deferred
from feedline._workers.deferred import counts


@contextlib.contextmanager
def deferring():
    """Gives the counts, which are complete afterwards."""
    tally = counts.Counts()
    installer = deferred.Installer()
    installer.catch_up()
    try:
        yield tally
    finally:
        installer.undo()
        tally.update(counts.take())


def total(tally, kind):
    return sum(count for (each, _), count in tally.items() if each == kind)
