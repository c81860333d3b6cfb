"""Patches the test's own process as a worker is patched."""

import contextlib

from feedline._workers import deferred
from feedline._workers.deferred import counts


@contextlib.contextmanager
def deferring():
    """Gives the counts, which are complete afterwards."""
    totals = counts.Counts()
    installer = deferred.Installer()
    installer.install_new()
    try:
        yield totals
    finally:
        installer.undo()
        totals.update(counts.take())


def total(totals, kind):
    return sum(count for (each, _), count in totals.items() if each == kind)
