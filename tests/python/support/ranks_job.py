"""The ranks of test_distributed.py: ranks_job.py FOLDER STAGE [S3_SHARDS S3_INDEX]"""

import itertools
import json
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from launching import record
from numbered_shards import labels, numbered

import feedline as fl
from feedline._loading import agreement

FOLDER = Path(sys.argv[1])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ["FEEDLINE_CACHE_DIR"] = str(FOLDER / f"cache of {RANK} of {RANKS}")
with mock.patch.dict(os.environ, RANK="", WORLD_SIZE=""):  # as under torch.multiprocessing.spawn
    EARLY = fl.Loader(fl.arrays(cls=np.arange(29)).shuffle().batch(2))
    EARLY.peek()
dist.init_process_group("gloo")
MODEL = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
WARNINGS = []
logging.getLogger("feedline").addFilter(lambda entry: WARNINGS.append(entry.getMessage()))


def step(batch):
    """One all-reduce, which hangs unless every rank takes it."""
    MODEL(torch.ones(len(batch["__id__"]), 1)).mean().backward()
    return batch


def train(loader):
    return [step(batch) for batch in loader]


def rows(count=50, first=0):
    return fl.arrays(cls=np.arange(first, first + count))


def shards(name, **options):
    return numbered(str(FOLDER / name / "*.tar*"), **options)


def uneven_data():
    picture = (FOLDER / "picture.png").read_bytes()
    files = [b"corrupt" if row % 10 == 3 else picture for row in range(45)]
    pictures = fl.arrays(image=files, cls=np.arange(45), kind=np.arange(45) % 3)
    pictures = pictures.shuffle().map(fl.ops.decode_image())
    sentences = fl.tokens(FOLDER / "documents.bin")
    cases = {
        "table": (shards("corrupt").shuffle().batch(4), {}),
        "few rows": (rows(3).shuffle().batch(4), {}),
        "window": (shards("corrupt").shuffle(window=24).batch(4), {}),
        "buckets": (sentences.shuffle().bucket(40), {}),
        "groups": (pictures.batch(2, group_by="kind"), {}),
        "stream": (shards("corrupt", stream=True).shuffle().batch(4), {"steps_per_epoch": 12}),
    }
    for (name, (data, options)), on_error in itertools.product(cases.items(), ("skip", "replace")):
        loader = fl.Loader(data, on_error=on_error, **options)
        field = "__id__" if name == "buckets" else "cls"
        epochs = [
            [batch[field][batch["__valid__"]].tolist() for batch in train(loader)] for _ in range(2)
        ]
        record(f"{name}, {on_error}", epochs)


def outcome(name, program):
    WARNINGS.clear()
    try:
        program()
        error = None
    except ValueError as raised:
        error = str(raised)
    record(name, {"error": error, "warnings": [text for text in WARNINGS if "ranks" in text]})
    dist.barrier()


def disagreements():
    is_odd = RANK == RANKS - 1
    data = rows().shuffle().batch(2)
    stream = shards("clean", stream=True).batch(2)

    def loaded_on_one():
        loader = fl.Loader(data, seed=7)
        if is_odd:
            loader.load_state_dict(loader.state_dict() | {"position": 16})
        train(loader)

    def epoch_on_one():
        loader = fl.Loader(data, seed=8)
        train(loader)
        loader.set_epoch(5 if is_odd else 1)
        train(loader)

    def later_look_on_one():
        loader = fl.Loader(data, seed=9, rank=RANK, world_size=RANKS)
        train(loader)
        if is_odd:
            next(iter(loader))
        train(loader)

    def tensor_parallel_seeds():
        train(fl.Loader(data, seed=RANK // 2, rank=RANK // 2, world_size=2))

    def late():
        """The others have lost patience, and wait in their all-reduce."""
        loader = fl.Loader(data, seed=20 + RANK)
        if is_odd:
            store.wait([f"began {rank}" for rank in range(RANKS - 1)])
        for batch in loader:
            store.set(f"began {RANK}", "")
            step(batch)

    store = dist.distributed_c10d._get_default_store()
    programs = {
        "seed": lambda: train(fl.Loader(data, seed=100 + is_odd)),
        "length": lambda: train(fl.Loader(rows(60 + 9 * is_odd).batch(2))),
        "rows": lambda: train(fl.Loader(rows(70).select(range(is_odd, 60 + is_odd)).batch(2))),
        "order": lambda: train(fl.Loader((rows(61).shuffle() if is_odd else rows(61)).batch(2))),
        "batch size": lambda: train(fl.Loader(rows(62).batch(2 + is_odd))),
        "drop_last": lambda: train(fl.Loader(rows(63).batch(2, drop_last=is_odd))),
        "uneven": lambda: train(fl.Loader(data, seed=3, uneven="drop" if is_odd else "pad")),
        "steps": lambda: train(fl.Loader(stream, steps_per_epoch=4 + is_odd)),
        "state": loaded_on_one,
        "epoch": epoch_on_one,
        "later look": later_look_on_one,
        "tensor-parallel seeds": tensor_parallel_seeds,
    }
    for name, program in programs.items():
        outcome(name, program)
    # Made outside any loop, these need no collective to be told from loaders in another order.
    outcome("seed, at once", lambda: next(iter(fl.Loader(data, seed=200 + RANK))))
    outcome("length, at once", lambda: next(iter(fl.Loader(rows(80 + is_odd).batch(2)))))
    agreement.PATIENCE_SECONDS["first"] = 0.1
    outcome("late", late)


def harmless_programs():
    def one_rank_alone():
        if RANK == 0:
            list(fl.Loader(rows(31).shuffle().batch(2), world_size=1))
        train(fl.Loader(rows(31).shuffle().batch(2)))

    def looks():
        loader = fl.Loader(rows(32).shuffle().batch(2))
        if RANK == 1:
            loader.peek(), next(iter(loader))
        if RANK:
            next(iter(fl.Loader(rows(33 + RANK).batch(2))))
        train(loader), train(loader)

    def made_in_other_orders():
        seeds = [1, 2] if RANK % 2 else [2, 1]
        loaders = {seed: fl.Loader(rows(40).shuffle().batch(2), seed=seed) for seed in seeds}
        for seed in seeds:
            list(loaders[seed])
        for pair in zip(*loaders.values(), strict=True):
            step(pair[0])

    def read_in_other_orders():
        for count in [41, 42] if RANK % 2 else [42, 41]:
            list(fl.Loader(rows(count).batch(2)))

    def seeds_in_other_orders():
        def read(seed):
            return list(fl.Loader(rows(39).shuffle().batch(2), seed=seed))

        list(map(read, [41, 42] if RANK % 2 else [42, 41]))

    def groups_with_their_own_data():
        train(fl.Loader(rows(44 + RANK // 2).batch(4), rank=RANK % 2, world_size=2))

    def forked_child():
        loader = fl.Loader(rows(46).shuffle().batch(2))
        if (child := os.fork()) == 0:
            os._exit(len(list(fl.Loader(rows(46).shuffle().batch(2), seed=RANK))))
        train(loader)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(loader)

    def switched_off():
        os.environ["FEEDLINE_CHECK_RANKS"] = "0"
        train(fl.Loader(rows(47).shuffle().batch(2), seed=RANK))
        del os.environ["FEEDLINE_CHECK_RANKS"]

    def own_states_of_a_stream():
        loader = fl.Loader(shards("clean", stream=True).batch(1 << 10), uneven="exact")
        list(loader)
        loader.load_state_dict(loader.state_dict())
        list(loader)

    def one_rank_with_collectives():
        for _ in fl.Loader(rows(12).batch(4), world_size=1) if RANK == 0 else range(3):
            dist.barrier()

    programs = {
        "tensor parallel": lambda: train(
            fl.Loader(rows(43).shuffle().batch(2), rank=RANK // 2, world_size=2)
        ),
        "data of its own": lambda: train(fl.Loader(rows(9, RANK).batch(2), world_size=1)),
        "seeds of an unshuffled table": lambda: train(fl.Loader(rows(49).batch(2), seed=RANK)),
        "forked child": forked_child,
        "switched off": switched_off,
        "own states of a stream": own_states_of_a_stream,
    }
    outcome("read in other orders", read_in_other_orders)
    outcome("seeds in other orders", seeds_in_other_orders)
    outcome("made in other orders", made_in_other_orders)
    outcome("groups with their own data", groups_with_their_own_data)
    for name, program in programs.items():
        outcome(name, program)
    agreement.PATIENCE_SECONDS.update(first=0.1, step=0.1)
    for program in (one_rank_alone, looks, one_rank_with_collectives):
        outcome(program.__name__.replace("_", " "), program)


class Items:
    def __init__(self, order):
        self.order = order

    def __iter__(self):
        return ({"cls": row} for row in self.order)


def shares_that_would_pass_for_the_whole():
    def evaluation(loader):
        if RANK == 0:
            list(loader)

    def dispatch():
        batches = iter(fl.Loader(rows(52).batch(4)))
        for _ in range(2):
            dist.barrier()
            if RANK == 0:
                next(batches)

    def items(order):
        data = fl.from_python(Items(order), sharded=False).batch(2)
        return labels(fl.Loader(data, uneven="exact"))

    record("made early", labels(train(EARLY)))
    record("same items", items(range(40)))
    outcome("other items", lambda: items([*range(38), *([38, 39] if RANK else [39, 38])]))
    used = fl.Loader(rows(51).batch(4))
    list(used)
    agreement.PATIENCE_SECONDS.update(first=0.1, step=0.1, share=0.3)
    outcome("evaluation on one rank", lambda: evaluation(fl.Loader(rows(53).batch(4))))
    outcome("second pass on one rank", lambda: evaluation(used))
    outcome("dispatch from one rank", dispatch)


def be_patient():
    """However busy the machine is, a meeting that all ranks attend is not called off."""
    agreement.PATIENCE_SECONDS.update(first=60, step=60, share=60)
    agreement._rendezvous = None


def resumable():
    return {
        "table": fl.Loader(shards("clean").shuffle().batch(3), seed=5),
        "window": fl.Loader(shards("clean").shuffle(window=24).batch(3), seed=5),
    }


def train_until_killed():
    loaders = resumable()
    seen = {name: [] for name in loaders}
    for index, batches in enumerate(zip(*loaders.values(), strict=True)):
        for name, batch in zip(loaders, batches, strict=True):
            seen[name] += labels([step(batch)])
        if index == 2:
            record("before", seen)
            if RANK == 0:
                states = {name: loader.state_dict() for name, loader in loaders.items()}
                (FOLDER / "checkpoint").write_text(json.dumps(states))
        if index == 4:
            os.kill(os.getpid(), signal.SIGKILL)


def resume():
    states, seen = json.loads((FOLDER / "checkpoint").read_text()), {}
    for name, loader in resumable().items():
        loader.load_state_dict(states[name])
        seen[name] = [labels(train(loader)) for _ in range(2)]
    record("after", seen)


def download(pattern, index):
    os.environ["AWS_ENDPOINT_URL"] = os.environ["ENDPOINTS"].split()[RANK]
    data = fl.webdataset(pattern, index=index).shuffle(window=96).batch(8)
    with fl.Loader(data) as loader:
        record("downloaded", [labels(train(loader)) for _ in range(3)])


def give_up():
    """All of the last rank's samples are corrupt."""

    def fail(sample):
        if RANK == RANKS - 1:
            raise ValueError("this disk is broken")
        return sample

    try:
        train(fl.Loader(rows(200).map(fail).batch(4), on_error="skip"))
    except Exception:
        # As a script would. Of forked ranks, torchrun shows only the first that it finds dead.
        traceback.print_exc()
        raise
    record("went on", True)


be_patient()
if sys.argv[2] == "first":
    uneven_data()
    disagreements()
    be_patient()
    harmless_programs()
    be_patient()
    shares_that_would_pass_for_the_whole()
    be_patient()
    train_until_killed()
resume()
if sys.argv[2] == "download":
    download(*sys.argv[3:])
else:
    give_up()
dist.destroy_process_group()
try:
    list(fl.Loader(rows().batch(2)))
except ValueError as error:
    record("after the group", str(error))
