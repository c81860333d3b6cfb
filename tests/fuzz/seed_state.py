"""Writes saved states for fuzz_state into the folder given."""

import json
import sys
from pathlib import Path

state = {"version": 1, "seed": 1, "epoch": 3, "position": 6, "length": 10, "fingerprint": "2"}
Path(sys.argv[1], "plain").write_text(json.dumps(state))
Path(sys.argv[1], "steps").write_text(json.dumps(state | {"step": 1, "origin": 72, "x": None}))
