"""Writes saved states and checkpoints for fuzz_state into the folder given."""

import json
import sys
from pathlib import Path

state = {"version": 1, "seed": 1, "epoch": 3, "position": 6, "length": 10, "fingerprint": "2"}
Path(sys.argv[1], "plain").write_text(json.dumps(state))
Path(sys.argv[1], "steps").write_text(json.dumps(state | {"step": 1, "origin": 72, "x": None}))
stream = state | {"rank": 1, "world_size": 2, "ended": 0, "sizes": "0a", "contents": "0b"}
Path(sys.argv[1], "stream").write_text(json.dumps(stream))
Path(sys.argv[1], "rotating").write_text(
    json.dumps(stream | {"step": 1, "origin": 0, "rotates": 1})
)

# A checkpoint with one open shard: of a plain stream, and of a derived one.
Path(sys.argv[1], "checkpoint").write_text("3,64,3,0,1,1,0,1,0,64,4096,0,77")
Path(sys.argv[1], "derived").write_text("3,64,3,0,1,1,0,1,0,64,4096,0,77,9,2,0")
