"""CONTRIBUTING's source and operation each take one C file and one Python signature."""

import os
import subprocess
import sys

import c_library
import manual
import numpy as np
from manual import ROOT

PAGE = ROOT / "CONTRIBUTING.md"
PROGRAM = """
import importlib.util, pickle, sys
spec = importlib.util.spec_from_file_location("feedline._core", "./_core.abi3.so")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
{signatures}
import feedline as fl
import numpy as np
from feedline._tools.cli._data import shard_format

records = np.fromfile("data/a.bin", np.uint8).reshape(6, -1)
planes = records[:, 1:].reshape(6, 3, 32, 32)
table = cifar("data")
for data in table, cifar("data/*.bin", stream=True), pickle.loads(pickle.dumps(table)):
    batch = next(iter(fl.Loader(data.batch(6))))
    assert (batch["label"] == records[:, 0]).all() and (batch["planes"] == planes).all()
assert shard_format("data") == "cifar"

images = fl.arrays(image=np.tile(np.arange(3, dtype=np.uint8), (100, 2, 2, 1)))
batch = next(iter(fl.Loader(images.map(random_channel_permutation()).batch(100))))
orders = {{tuple(image[1, 1]) for image in batch["image"]}}
assert len(orders) == 6 and all(sorted(order) == [0, 1, 2] for order in orders)
"""


def test_the_examples_work_once_they_are_linked_in(tmp_path):
    code = {"c": [], "python": []}
    for example in manual.examples(PAGE):
        code.get(example.language, []).append(example.code)
    assert [len(each) for each in code.values()] == [2, 2]
    files = [tmp_path / "cifar.c", tmp_path / "channels.c"]
    for path, text in zip(files, code["c"], strict=True):
        path.write_text(text)
    command = [*os.environ.get("CC", "cc").split(), "-std=c11", "-D_GNU_SOURCE", "-shared", "-fPIC"]
    command += [f"-I{ROOT}/include", f"-I{ROOT}/src", *files, *c_library.library()]
    built = next(each for each in c_library.library()[0].parents if each.name == "CMakeFiles")
    command += [
        built / f"_core.dir/{each.relative_to(ROOT)}.o" for each in ROOT.glob("bindings/*/*.c")
    ]
    subprocess.run([*command, "-o", tmp_path / "_core.abi3.so"], check=True)
    (tmp_path / "data").mkdir()
    np.random.default_rng(0).integers(0, 256, 6 * 3073, np.uint8).tofile(tmp_path / "data/a.bin")
    program = PROGRAM.format(signatures="\n".join(code["python"]))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
