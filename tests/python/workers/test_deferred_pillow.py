"""A deferred image does all that a real one does. CI runs this on the oldest Pillow too."""

import os

import pytest
from deferring import deferring, total
from pillow_programs import Program

from feedline._workers.deferred import counts

PROGRAMS = int(os.environ.get("FEEDLINE_TEST_PROGRAMS", "1600"))
GROUPS = 8


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_programs_see_no_difference(group, tmp_path, monkeypatch):
    if group % 2 == 0:  # files of a few pixels try the edges of our decoder
        monkeypatch.setattr("feedline._workers.deferred.files.MIN_PIXELS", 0)
    seeds, path = range(group, PROGRAMS, GROUPS), tmp_path / "image.jpg"
    expected = [Program(seed, path).run() for seed in seeds]
    with deferring() as tally:
        for seed, trace in zip(seeds, expected, strict=True):
            assert Program(seed, path).run() == trace, f"seed {seed}"
    assert total(tally, counts.OFF) == 0
    assert total(tally, counts.DECODED) > len(seeds) / 3
    assert min(total(tally, kind) for kind in (counts.KNOWN, counts.LEFT, counts.FORCED)) > 0
