"""feedline.ray on real processes: a head with no CPUs and two worker nodes, all on loopback."""

import functools
import json
import logging
import os
import runpy
import shutil
import signal
import socket
import threading
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

import cloud_servers
import numpy as np
import psutil
import pytest
import ray
import yolo_files
from children import ctrl_c_after
from loader_model import Run
from numbered_shards import write_shards
from pipelines import MEAN, STD, contents, ids, numbers, run_program, training, write_folder
from token_files import sentences, word_tokenizer

import feedline as fl
import feedline.ray
from feedline import _core, ops
from feedline.ray import _recipe, _session

NODE = {
    "num_cpus": 2,
    "object_store_memory": 80 << 20,
    "node_ip_address": _session.LOOPBACK,
    **_session.NO_ACCELERATORS,
}


@pytest.fixture(scope="module")
def cluster(ray_folder):
    from ray.cluster_utils import Cluster

    config = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 300,
        "health_check_failure_threshold": 5,
        "enable_worker_prestart": False,
        "worker_niceness": 0,  # or other tests starve the workers
    }
    head = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True, "_system_config": config}
    before = set(psutil.Process().children(recursive=True))
    with _session.on_loopback():
        made = Cluster(initialize_head=True, head_node_args=NODE | head)
        try:
            made.add_node(**NODE)
            made.add_node(**NODE)
            ray.init(address=made.address, logging_level=logging.ERROR, log_to_driver=False)
            yield made
        finally:
            started = set(psutil.Process().children(recursive=True)) - before
            ray.shutdown()
            made.shutdown()
            for process in psutil.wait_procs(started, timeout=2)[1]:
                process.kill()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return fl.image_folder(write_folder(tmp_path_factory.mktemp("images"), 90))


def remote(data, workers=2, **options):
    return feedline.ray.Loader(data, workers=workers, threads=1, **{"seed": 0} | options)


def plain(batches):
    def of(value):
        if isinstance(value, list):
            return [of(item) for item in value]
        if isinstance(value, dict):
            return {name: of(item) for name, item in value.items()}
        if isinstance(value, np.ndarray):
            assert value.flags.writeable
            return value.dtype, value.shape, value.tobytes()
        return value

    return [[(name, of(value)) for name, value in batch.items()] for batch in batches]


def test_buckets_of_images_are_those_of_the_local_loader(cluster, images):
    buckets = ops.resize_to_bucket([(8, 8), (7, 9), (9, 7), (6, 12), (12, 6)], crop="random")
    steps = [ops.decode_image(), buckets, ops.record_crop(), ops.normalize(MEAN, STD)]
    data = images.shuffle().map(*steps).batch(8, group_by="aspect_ratio")
    with remote(data, actor_options={"num_cpus": 0.01}) as loader:
        batches = list(loader)
    assert len({batch["image"].shape[2:] for batch in batches}) > 1
    assert plain(batches) == plain(fl.Loader(data, seed=0))


def test_packed_text_is_that_of_the_local_loader(cluster):
    tokens = fl.arrays(text=sentences(40)).tokenize(word_tokenizer())
    data = tokens.pack(32, labels=True).shuffle().batch(4).map(ops.flatten_tokens())
    with remote(data, workers=1, actor_options={"num_cpus": 0.01}) as loader:
        assert plain(list(loader)) == plain(fl.Loader(data, seed=0))


def test_mosaics_have_the_same_partners_on_workers(cluster, tmp_path):
    data = fl.yolo(yolo_files.write(tmp_path)).select([0, 2, 4, 5]).shuffle()
    data = data.map(ops.decode_image(), ops.mosaic(64), ops.to_tensor()).batch(2)
    with remote(data, workers=1) as loader:
        assert plain(loader) == plain(fl.Loader(data, seed=0))


def noting_node(folder):
    """A step that leaves a file for each visit, named after the row and the node."""

    def note(sample):
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else ""
        (folder / f"{sample['__id__']}-{node}").touch()
        return sample

    return note


def nodes_by_row(folder):
    found = defaultdict(set)
    for path in folder.iterdir():
        row, node = path.name.split("-")
        found[int(row)].add(node)
    return found


@pytest.fixture(scope="module")
def pair(cluster, images):
    """A remote and a local loader, for tests to move in step. Actors are dear to start."""
    lock = threading.Lock()  # a function of the batch stays here, and need not be picklable

    def scale(batch, rng):
        with lock:
            return batch | {"weight": rng.random(len(batch["label"]))}

    data = training(images.shuffle()).batch(8).map(scale)
    options = {"seed": 5, "rank": 1, "world_size": 2}
    with remote(data, prefetch=4, actor_options={"num_cpus": 0.01}, **options) as loader:
        yield loader, fl.Loader(data, **options)


def test_workers_read_the_commit_of_the_hub_that_the_dataset_was_made_from(cluster, hub):
    hub.push("owner/name", {f"a/{row}.jpg": b"old%d" % row for row in range(4)})
    options = {"endpoint": hub.url, "token": False}  # the nodes have their own variables
    data = fl.image_folder("hf://owner/name", storage_options=options).batch(4)
    hub.push("owner/name", {f"a/{row}.jpg": b"new%d" % row for row in range(4)})
    with remote(data, workers=1, actor_options={"num_cpus": 0.01}) as loader:
        assert [batch["image"] for batch in loader] == [[b"old%d" % row for row in range(4)]]


def test_epochs_are_those_of_the_local_loader_and_travel_as_uint8(pair):
    loader, local = pair
    assert len({worker["node"] for worker in loader.stats()["workers"]}) == 2
    for _ in range(3):
        kept = list(loader)
        assert plain(kept) == plain(local)
        assert (loader.epoch, loader.state_dict()) == (local.epoch, local.state_dict())
    assert len(kept) == len(loader) == len(local)
    stats, expected = loader.stats(), local.stats()
    assert stats.keys() - expected.keys() == {"workers", "sent_bytes"}
    assert stats["samples"] == stats["stages"]["decode"]["samples"] == expected["samples"]
    assert [each["samples"] for each in stats["epochs"]] == [45] * 3
    assert stats["sent_bytes"] == stats["samples"] * (24 * 24 * 3 + 8 + 8 + 1)
    assert all(worker["samples"] > 30 for worker in stats["workers"])


def test_peeks_abandoned_passes_and_named_epochs(pair):
    def wander(loader):
        loader.set_epoch(7)
        seen = [loader.peek(), *islice(loader, 2)]
        walk = iter(loader)
        seen += [next(walk), loader.peek(), next(walk)]
        states = [loader.state_dict(), loader.state_dict(steps=1), loader.step]
        loader.set_epoch(2)
        seen += [*walk, *loader]
        return plain(seen), states, loader.epoch, plain([loader.replay(2, 11)])

    assert wander(pair[0]) == wander(pair[1])


def test_the_batch_that_a_device_would_copy_early_is_given_when_it_is_due(pair):
    loader, local = pair
    for each in pair:
        each.set_epoch(9)
    batches = iter(loader)
    head = [next(batches)]
    deadline = time.monotonic() + 60
    while (early := _core.look_ahead(loader._handle, batches.handle)) is None:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    expected = list(local)
    assert np.frombuffer(early[0]["__id__"][2], np.int64).tolist() == ids(expected[1:2])
    assert plain([*head, *batches]) == plain(expected)


@pytest.mark.parametrize("stop", [0, 1, 5, 6])
def test_states_go_both_ways(pair, stop):
    for way, (first, second) in enumerate((pair, pair[::-1])):
        epoch = 10 * stop + 5 * way + 10  # naming a loaded epoch would keep its position
        first.set_epoch(epoch)
        whole = plain(first) + plain(first)
        first.set_epoch(epoch)
        head = plain(islice(first, stop))
        second.load_state_dict(first.state_dict())
        assert head + plain(second) == whole[: 12 if stop == 6 else 6]


def test_a_random_program_loses_and_repeats_nothing(cluster):
    data = numbers(23).shuffle()
    make = functools.partial(remote, workers=1, seed=0, actor_options={"num_cpus": 0.01})
    run = Run(data, make, 1, world_sizes=(1,), batch_sizes=(4,))
    run.start = lambda: None  # actors are dear, so states are loaded in place
    run.go(40)


def test_a_states_seed_and_changes_between_epochs_reach_the_workers(cluster):
    class Rows:
        epoch = shift = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __len__(self):
            return 8

        def __getitem__(self, row):
            return self.epoch + self.shift

    rows, labels = Rows(), np.zeros(8, np.int64)
    data = fl.concat(fl.from_python(rows), fl.arrays(value=labels)).shuffle().batch(4)
    with remote(data, workers=1, seed=None, actor_options={"num_cpus": 0.01}) as loader:
        local = fl.Loader(data, seed=9, threads=0)
        loader.load_state_dict(local.state_dict())
        assert ids(loader) == ids(local)
        rows.shift, labels[:] = 10, 5
        values = sorted(int(value) for batch in loader for value in batch["value"])
        assert values == [5] * 8 + [11] * 8


def test_nothing_listens_or_connects_beyond_loopback(pair):
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            command, connections = " ".join(process.cmdline()), process.net_connections()
        except psutil.NoSuchProcess:
            continue
        assert "dashboard.py" not in command  # it would ask the clouds' metadata servers
        if "ray" in command:
            ends = {end.ip for each in connections for end in (each.laddr, each.raddr) if end}
            assert ends <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, command


def test_rows_return_to_their_node_and_work_ahead_is_bounded(cluster, tmp_path):
    def describe(sample):
        return sample | {"name": f"n{sample['x']}"}

    data = numbers(200).shuffle().map(describe).batch(10)
    watched = numbers(200).shuffle().map(noting_node(tmp_path), describe).batch(10)
    with remote(watched, prefetch=3) as loader:
        next(iter(loader))
        time.sleep(0.5)
        assert 10 < len(nodes_by_row(tmp_path)) <= 40
        local = fl.Loader(data, seed=0)
        for _ in range(3):
            assert plain(loader) == plain(local)
        shares = [worker["samples"] for worker in loader.stats()["workers"]]
    visits = nodes_by_row(tmp_path)
    assert [len(nodes) for nodes in visits.values()] == [1] * 200
    assert min(shares) > 0.4 * sum(shares)


def test_a_shard_local_order_keeps_shards_on_nodes_and_adopts_lanes(cluster, tmp_path):
    pattern = write_shards(tmp_path / "shards", [10] * 24)
    (notes := tmp_path / "notes").mkdir()
    table = fl.webdataset(pattern)
    options = {"steps_per_epoch": 25, "rank": 1, "world_size": 2}
    with remote(table.shuffle(48).map(noting_node(notes)).batch(6), **options) as loader:
        local = fl.Loader(table.shuffle(48).batch(6), seed=0, **options)
        for _ in range(2):
            assert plain(loader) == plain(local)
        shards = defaultdict(set)
        for row, nodes in nodes_by_row(notes).items():
            shards[row // 10] |= nodes
        assert [len(nodes) for nodes in shards.values()] == [1] * 12
        assert len(set.union(*shards.values())) == 2

        other = fl.Loader(table.shuffle(48, lanes=6).batch(6), seed=0, **options)
        walk = iter(other)
        next(walk)
        loader.load_state_dict(other.state_dict())
        assert plain(loader) == plain(walk)


@pytest.mark.filterwarnings("ignore:this state was saved when group_by")
def test_workers_follow_a_state_into_the_order_that_mixed_groups(cluster):
    stored = json.loads((Path(__file__).parents[1] / "stored" / "states-v1.json").read_text())
    data = fl.arrays(x=np.arange(99) % 4).shuffle().batch(8, group_by="x")
    local = fl.Loader(data, seed=2026)
    with remote(data, seed=2026) as loader:
        for state in stored["groups"]["state"], local.state_dict():
            for each in loader, local:
                each.load_state_dict(state)
            assert plain(loader) == plain(local)


def test_timms_recipe_is_that_of_the_local_rank(cluster, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "timm_recipe.py"))
    data, rank = example["dataset"](write_folder(tmp_path, 25), 4, 24), {"rank": 1, "world_size": 2}
    with remote(data, **rank) as loader, fl.Loader(data, seed=0, **rank) as local:
        for _ in range(2):
            assert plain(loader) == plain(local)


def failing(rows):
    def fail(sample):
        if sample["x"] in rows:
            raise KeyError(f"row {sample['x']}")
        # A part that has only arrays stacks them, where its batch has a list.
        extra = {0: None, 1: np.full(70_000, sample["x"], np.uint8)}.get(sample["x"] % 5, [])
        return sample | {"extra": extra}

    return fail


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_samples_are_passed_over_until_there_are_too_many(cluster, on_error):
    bad = {1, 4, 5, 8, 9, 10, 11, *range(40, 64)}
    data = numbers(64).map(failing(bad)).batch(4)

    def outcome(loader):
        batches = []
        with loader, pytest.raises(fl.SampleError, match="giving up") as caught:
            batches.extend(loader)
        assert isinstance(caught.value.__cause__, KeyError)
        return plain(batches), str(caught.value), loader.stats()["failures"], loader.step

    assert outcome(remote(data, on_error=on_error)) == outcome(
        fl.Loader(data, seed=0, on_error=on_error)
    )


def test_errors_timeouts_and_interrupts_leave_the_position(cluster, tmp_path):
    def step(sample):
        if sample["x"] in (5, 6) and not (tmp_path / "mended").exists():
            raise KeyError("no luck")
        while sample["x"] == 9 and not (tmp_path / "freed").exists():
            time.sleep(0.02)
        return sample | {"label": 7 if sample["x"] == 13 else sample["label"]}

    contract = fl.Contract({"label": fl.Field(range=(0, 2))})
    with remote(numbers(16).map(step).batch(4), timeout=2, contract=contract, prefetch=1) as loader:
        walk = iter(loader)
        assert ids([next(walk)]) == [0, 1, 2, 3]
        with pytest.raises(fl.SampleError, match="no luck") as caught:
            next(walk)
        error = caught.value
        assert (error.id, error.stage, error.epoch, error.position) == (5, "map", 0, 5)
        assert isinstance(error.__cause__, KeyError)
        (tmp_path / "mended").touch()
        assert ids([next(walk)]) == [4, 5, 6, 7]

        with pytest.raises(TimeoutError, match="sample 9.*stage map.*timeout of 2 seconds"):
            next(walk)
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.1):
            next(walk)
        signal.signal(signal.SIGINT, handler)
        (tmp_path / "freed").touch()
        assert ids([next(walk)]) == [8, 9, 10, 11]
        with pytest.raises(fl.SampleError, match="label"):
            next(walk)
        assert loader.step == 3
    with pytest.raises(RuntimeError, match="closed"):
        next(walk)


def test_steps_on_batches_get_whole_batches_and_a_dropped_loader_frees_its_cpus(cluster, images):
    data = training(images.select(range(30)).shuffle()).batch(8).map(ops.mixup(num_classes=3))
    loader = remote(data)
    assert plain(loader) == plain(fl.Loader(data, seed=0))
    assert loader.stats()["sent_bytes"] > 30 * 24 * 24 * 3 * 4
    del loader
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU", 0) < 3.9:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_fold_of_a_frame_comes_with_its_names_and_extra_files(cluster, tmp_path):
    import pyarrow as pa

    for row in range(8):
        (tmp_path / f"{row}.jpg").write_bytes(b"image %d" % row)
        (tmp_path / f"{row}.txt").write_text(f"caption {row}")
    table = pa.table({"id": range(8), "label": [["a"], ["b", "a"]] * 4})
    (data, _), _ = fl.manifest(table, "{id}.jpg", root=tmp_path).folds(2, groups="id")
    data = data.map(fl.ops.file_name(), fl.ops.read_file(suffix=".txt", text=True)).batch(2)
    with remote(data) as loader:
        assert plain(loader) == plain(fl.Loader(data, seed=0))


def test_nested_values_cross_and_functions_of_batches_stay(cluster):
    import pyarrow as pa

    rows = [{"ids": [1] * i, "tags": ["a", None]} if i % 3 else None for i in range(12)]
    lock = threading.Lock()  # which cannot be pickled

    def function(batch, rng):
        return batch | {"draws": (lock.locked(), rng.random(), np.random.rand())}

    data = fl.arrays(x=pa.array(rows)).batch(4).map(function, mode="ahead").rename(x="y")
    with remote(data) as loader:
        assert plain(loader) == plain(fl.Loader(data, seed=0))


@pytest.mark.parametrize("offload", ["normalize", "decode"])
def test_tensors_on_a_device_from_worker_processes(cluster, images, offload):
    torch = pytest.importorskip("torch")
    data = training(images.select(range(20)).map(lambda s: s | {"label": 9}, mode="process"))
    options = {
        "device": "cpu",
        "offload": offload,
        "as_tuple": ("image", "label"),
        "threads": 1,
    }
    data = data.batch(6)
    expected = list(fl.Loader(data, seed=0, **options | {"threads": 0}))
    with feedline.ray.Loader(data, seed=0, workers=1, **options) as loader:
        for got, wanted in zip(loader, expected, strict=True):
            assert all(map(torch.equal, got, wanted))


def test_a_sample_that_kills_every_worker_is_named(cluster):
    def crash(sample):
        if sample["x"] == 9:
            os._exit(1)
        return sample

    with remote(numbers(40).map(crash).batch(4), on_error="skip") as loader:
        seen = []
        with pytest.raises(RuntimeError, match=r"sample 9 \(epoch 0, position 9\) has killed"):
            seen.extend(loader)
        assert ids(seen) == list(range(8))


def test_only_a_last_conversion_of_fixed_images_is_split_off(images):
    pixels = images.map(ops.decode_image(), ops.resize((8, 8)))
    done = pixels.map(ops.normalize(MEAN, STD))
    for data, is_split in [
        (done.keep("image").shuffle().batch(4), True),
        (pixels.batch(4).map(ops.to_tensor(dtype="float16", layout="hwc")), True),
        (fl.concat([done, done]).batch(4), True),
        (pixels.map(ops.compose([ops.center_crop(4), ops.normalize(MEAN, STD)])).batch(4), True),
        (fl.concat([done, pixels.map(ops.to_tensor())]).batch(4), False),
        (done.map(lambda sample: sample).batch(4), False),
        (done.map(ops.random_erasing()).batch(4), False),
        (done.rename(image="pixels").batch(4), False),
        (images.map(ops.decode_image(), ops.to_tensor()).batch(1), False),
    ]:
        lean, finish = _recipe.split_off_conversion(data)
        assert (finish is not None) == is_split
        assert (
            fl.Loader(lean, threads=0).peek().get("image", np.ones(1)).dtype == "uint8"
        ) == is_split


def test_what_cannot_run_elsewhere_is_refused_before_ray_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(_session, "join", lambda _: pytest.fail("it connected to Ray"))
    stream = fl.webdataset(write_shards(tmp_path, [3], suffix=".tar.gz"))
    with pytest.raises(ValueError, match="this is a stream"):
        remote(stream.batch(2))
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be pickled.*lock"):
        remote(numbers(4).map(lambda sample: sample | {"busy": lock.locked()}))
    with pytest.raises(ValueError, match="workers must be at least 1"):
        remote(numbers(4), workers=0)
    with pytest.raises(ValueError, match="max_restarts"):
        remote(numbers(4), actor_options={"max_restarts": 1})


def test_files_that_a_node_lacks_or_has_otherwise_are_refused(cluster, tmp_path):
    write_folder(tmp_path / "here", 6)
    data = fl.image_folder(tmp_path / "here")
    probes = _recipe.probe(data)
    _recipe.check_probes(data, probes)
    last = max((tmp_path / "here").rglob("*.jpg"))
    last.write_bytes(b"other")
    with pytest.raises(ValueError, match="row 5 of .* has other content"):
        _recipe.check_probes(data, probes)
    last.unlink()
    with pytest.raises(ValueError, match="0005.jpg"):
        _recipe.check_probes(data, probes)
    shutil.rmtree(tmp_path / "here")
    with pytest.raises(ValueError, match="worker on 127.0.0.1 cannot open the dataset.*here"):
        remote(data, workers=1)


def test_a_password_reaches_no_log_and_no_error(cluster, ray_folder, tmp_path, capfd):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        root = f"http://user:hunter2@127.0.0.1:{refusing.getsockname()[1]}/"
        (tmp_path / "list.txt").write_text("a.jpg 0\n")
        data = fl.manifest(tmp_path / "list.txt", root=root)
        (tmp_path / "list.txt").write_text("b.jpg 0\n")
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError) as caught:
            patch.setattr(_recipe, "probe", lambda data: [])  # it would retry for long
            remote(data, workers=1)
    assert "has changed" in str(caught.value)
    logs = [path.read_bytes() for path in ray_folder.rglob("logs/**/*") if path.is_file()]
    assert logs and not any(b"hunter2" in log for log in logs)
    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


def test_storage_options_reach_the_workers(cluster):
    with cloud_servers.Azure() as azure:
        azure.put_all({f"a/{i:02}.jpg": b"%d" % i for i in range(40)})
        data = fl.image_folder(azure.uri, storage_options=azure.options).batch(40)
        with remote(data, workers=1) as loader:
            assert next(iter(loader))["image"] == [b"%d" % i for i in range(40)]


def test_the_example(cluster, tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "ray_workers.py"))
    example["main"]([str(write_folder(tmp_path, 5)), "--workers", "1", "--epochs", "1"])
    assert "epoch 0: 5 images" in capsys.readouterr().out


def test_killing_a_node_in_mid_epoch_changes_no_byte(cluster, images, caplog):
    """It comes last, as the cluster does not get its node back."""
    # Its parts are large enough for the object store, and its order cuts its own batches.
    data = training(images.shuffle(), size=96).batch(10, group_by="label")
    local = fl.Loader(data, seed=0)
    with remote(data, prefetch=4, actor_options={"num_cpus": 0.5}) as loader:
        assert len({worker["node"] for worker in loader.stats()["workers"]}) == 2
        walk = iter(loader)
        head = list(islice(walk, 2))
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        assert contents([*head, *walk]) == contents(local)
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            assert contents(loader) == contents(local)
            workers = loader.stats()["workers"]
            if (
                all(each["is_ready"] for each in workers)
                and workers[0]["node"] == workers[1]["node"]
            ):
                break
            time.sleep(0.3)
        assert contents(loader) == contents(local)
    assert workers[0]["node"] == workers[1]["node"]
    assert sorted(worker["restarts"] for worker in workers) == [0, 1]
    assert "lost the Ray worker" in caplog.text
    assert ray.is_initialized()  # it is the user's


def test_a_local_ray_starts_on_loopback_and_ends_with_the_loader(ray_folder):
    program = """
        import os, signal, sys
        import numpy as np, psutil
        import feedline as fl
        assert "ray" not in sys.modules
        import feedline.ray, ray

        def save(*_): pass
        signal.signal(signal.SIGTERM, save)
        data = fl.arrays(x=np.arange(10)).shuffle()
        with feedline.ray.Loader(data, workers=1, seed=0) as loader:
            assert list(loader) == list(fl.Loader(data, seed=0))
            print(ray.nodes()[0]["NodeManagerAddress"], signal.getsignal(signal.SIGTERM) is save)
            started = psutil.Process().children(recursive=True)
            assert not any("dashboard.py" in " ".join(each.cmdline()) for each in started)
        left = psutil.wait_procs(started, timeout=10)[1]
        print(ray.is_initialized(), [each for each in left if each.status() != "zombie"])
        print([name for name in os.environ if name.startswith(("RAY_ENABLE_WIN", "RAY_USAGE"))])
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
            patch.delenv(name, raising=False)
        assert run_program(program).splitlines() == ["127.0.0.1 True", "False []", "[]"]


def test_the_results_of_flat_map_are_those_of_the_local_loader(cluster):
    def parts(sample, rng):
        return [{"x": 10 * sample["x"] + part} for part in rng.permutation(sample["x"] % 4)]

    data = fl.arrays(x=np.arange(30)).flat_map(parts).shuffle().batch(8)
    with remote(data, actor_options={"num_cpus": 0.01}) as loader:
        assert plain(loader) == plain(fl.Loader(data, seed=0))
