#!/bin/bash
# Installs the project as a user would, into an empty environment, and runs it with NumPy alone.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet .

cd "$work"
export FEEDLINE_CACHE_DIR=$work/cache
venv/bin/feedline --version
venv/bin/python -I - <<'END'
from importlib import metadata, resources

import feedline as fl
import numpy as np

package = metadata.distribution("feedline")
assert "Tag: cp311-abi3-" in package.read_text("WHEEL")
assert package.version == fl.__version__
assert resources.files(fl).joinpath("py.typed").is_file()
installed = {each.name for each in metadata.distributions()}
assert installed - {"pip", "setuptools"} == {"feedline", "numpy"}, installed

with fl.Loader(fl.arrays(x=np.arange(6)).batch(4)) as loader:
    assert [batch["x"].tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5]]
END
