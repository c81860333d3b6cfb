"""Writes seeds for fuzz_parquet into the folder that is given."""

import itertools
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

files = [b"abcdefgh" * 20, None, b"", bytes(range(200)), b"abcdefgh" * 20, b"z" * 70_000]
ways = itertools.product(["none", "snappy"], [True, False], ["1.0", "2.0"])
for number, (codec, dictionary, version) in enumerate(ways):
    values = files if codec == "snappy" else files[:-1]
    images = [{"bytes": file, "path": "a"} for file in values]
    pq.write_table(
        pa.table({"file": values, "image": images, "lists": [[[1]]] * len(values)}),
        Path(sys.argv[1]) / f"{number}.parquet",
        compression=codec,
        use_dictionary=dictionary,
        data_page_version=version,
        row_group_size=4,
        store_schema=False,
        write_statistics=number % 3 == 0,
        write_page_checksum=number == 1,
    )
