"""Every source works under a low `ulimit -n`, with more files and threads than descriptors."""

import gzip
import json

import numpy as np
import servers
import tars
import token_files
from pipelines import encoded, noise, run_program
from record_files import example, framed

FILES, ROWS = 100, 2

PROGRAM = """
    import json, resource, sys, threading, warnings
    import feedline as fl
    from feedline import ops

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    root, url = sys.argv[1:]
    sources = {
        "folder": lambda: fl.image_folder(f"{root}/images").map(ops.decode_image()),
        "tar": lambda: fl.webdataset(f"{root}/*.tar"),
        "stream": lambda: fl.webdataset(f"{root}/*.tar.gz", interleave=64),
        "tfrecord": lambda: fl.tfrecord(f"{root}/*.tfrecord"),
        "lines": lambda: fl.lines(f"{root}/*.txt"),
        "tokens": lambda: fl.tokens(f"{root}/*.bin"),
        "npy": lambda: fl.concat([fl.arrays(x=f"{root}/{n:02}.npy") for n in range(100)]),
        "http": lambda: fl.webdataset(url + "/{00..99}.tar"),
    }
    counts = {}

    def count(name, data):
        with fl.Loader(data.shuffle().batch(10), threads=64) as loader:
            counts[name] = sum(len(batch["__id__"]) for batch in loader)

    for name, source in sources.items():
        count(name, source())
    tar = sources["tar"]()
    together = [threading.Thread(target=count, args=(f"tar {n}", tar)) for n in range(4)]
    for thread in together:
        thread.start()
    for thread in together:
        thread.join()
    print(json.dumps(counts))
"""


def test_more_files_and_threads_than_descriptors(tmp_path, serve):
    image = encoded(noise(8, 8, 0), "JPEG")
    for number in range(FILES):
        stem = tmp_path / f"{number:02}"
        tar = tars.tar_bytes([(f"{number}_{row}.cls", b"1") for row in range(ROWS)])
        stem.with_suffix(".tar").write_bytes(tar)
        stem.with_suffix(".tar.gz").write_bytes(gzip.compress(tar))
        stem.with_suffix(".tfrecord").write_bytes(framed(example(x=[number])) * ROWS)
        stem.with_suffix(".txt").write_text("a line\n" * ROWS)
        token_files.write_indexed(stem, [5] * ROWS)
        np.save(stem, np.zeros((ROWS, 4)))
        (folder := tmp_path / "images" / stem.name).mkdir(parents=True)
        for row in range(ROWS):
            (folder / f"{row}.jpg").write_bytes(image)

    url = serve(lambda request: servers.ranged(request, (tmp_path / request.path[1:]).read_bytes()))
    counts = json.loads(run_program(PROGRAM, tmp_path, url))
    assert counts == dict.fromkeys(counts, FILES * ROWS)
    assert len(counts) == 12
