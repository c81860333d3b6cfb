"""Reading a dataset's code gives the same answer on every Python, whose bytecode differs."""

import pytest

from feedline._pipeline.kept_draws import may_keep_draws

KEEPING = [
    "self.table = draw",
    "self.table[row] = draw",
    "self.table.append(draw)",
    "table = self.table\n    table[row] = draw",
    "table = self.table\n    table[row:] = draw",
    "table = self.table\n    table.append(draw)",
    "table = self.table; table.append(draw)",
    "table = self.table\n    print(row, table.append(draw))",
]
FORGETTING = [
    "return self.table[row] + draw",
    "self.reads += 1",
    "table = {}\n    table[row] = draw",
    "table = self.table\n    sample = {}\n    sample[row] = table",
    "table = self.table\n    sample = {}\n    sample[row] = max(row, table)",
    "table = self.table\n    sample = []\n    print(table, sample.append(draw))",
]


@pytest.mark.parametrize("body", KEEPING + FORGETTING)
def test_a_store_that_outlasts_the_read_is_found(body):
    names = {}
    exec(f"def read(self, row, draw):\n    {body}", names)
    assert may_keep_draws([names["read"]]) == (body in KEEPING)
