"""Writes seeds for fuzz_hub into the folder that is given."""

import sys
from pathlib import Path

COMMIT = b"0123456789" * 4
SEEDS = [
    b'\0<https://h/a?x=1>; rel="prev", <https://h/a?cursor=b%3D#c>; rel="next"\n'
    b'[{"type": "directory", "path": "a"}, {"type": "file", "path": "a/\\u00e9", "size": 7,'
    b' "oid": "ab", "lfs": {"oid": "***", "size": 7}, "lastCommit": {"a": {"path": [1]}}}]',
    b'\1{"format_version": 1, "files": {"a/b": {"size": 5, "blob_id": "ab", "lfs_sha256": "cd"}}}',
    b'\2{"cardData": {"sha": 1}, "sha": "' + COMMIT + b'"}',
    b"\3datasets/owner/name@refs/convert/parquet/a b/./../c@d",
    b"\3~0123456789abcdef@owner/name@" + COMMIT + b"/a",
    b"\3spaces/owner/name@x%2Fy/a",
    b"\3user:token@owner/name@~parquet/a",
    b"\4HTTP/1.1 302 X\r\nDate: Mon, 01 Jan 2024 00:00:00 GMT\r\nX-Linked-Size: 9\r\n"
    b'X-Linked-Etag: "ab"\r\nLocation: https://cdn/a b?X-Amz-Expires=60&Expires=1704067300\r\n\r\n',
    b"\4HTTP/1.1 307 X\r\nLocation: ../../b?c\r\n\r\n",
    b"\4HTTP/1.1 308 X\r\nLocation: https://HUB:443/@cdn\r\n\r\n",
    b'\4HTTP/1.1 429 X\r\nRateLimit: "a";r=0;t=5, "b"; r=1\r\nX-Error-Code: GatedRepo\r\n\r\n',
]

for number, seed in enumerate(SEEDS):
    (Path(sys.argv[1]) / str(number)).write_bytes(seed)
