"""Sources and operations that are built outside the library, with nothing but its header."""

import ctypes
import gc
import itertools
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import servers

import feedline as fl
from feedline import _core, ops
from feedline._pipeline.splitting import without_conversions

ROOT = Path(__file__).parents[3]
PROBES = ROOT / "tests/python/support/probes.c"
NUMBERS = np.random.default_rng(0).permutation(64)


def build(source, library, *flags):
    command = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-Wl,--no-undefined"]
    command += ["-Wall", "-Wextra", "-Werror", f"-I{fl.plugins.get_include()}", *flags]
    subprocess.run([*command, source, "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/plugin", tmp_path_factory.mktemp("built") / "plugin")
    build(folder / "signals.c", folder / "libsignals.so")
    return types.SimpleNamespace(**runpy.run_path(str(folder / "signals.py")))


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    return fl.plugins.load(build(PROBES, tmp_path_factory.mktemp("built") / "probes.so"))


def counter(probes, name):
    return ctypes.c_int64.in_dll(ctypes.CDLL(probes.path), name)


@pytest.fixture
def numbers(tmp_path):
    NUMBERS.tofile(tmp_path / "numbers")
    return tmp_path / "numbers"


@pytest.fixture
def pcm(tmp_path):
    np.arange(1, 1001, dtype="<i2").tofile(tmp_path / "ramp.pcm")
    return tmp_path / "ramp.pcm"


@pytest.fixture
def files(probes, tmp_path):
    for size in range(1, 5):
        (tmp_path / f"{size}.dat").write_bytes(bytes([size] * 1000 + [*range(1, 200)]))
    return probes.source("whole_files", paths=sorted(tmp_path.glob("*.dat")))


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def in_new_process(code, given):
    script = f"import pickle, sys, feedline as fl\ngiven = pickle.load(sys.stdin.buffer)\n{code}"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=pickle.dumps(given), stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()


# ---- The example


def test_the_example_gives_the_clips(signals, pcm):
    data = signals.pcm(pcm, 100)
    found = joined(fl.Loader(data.batch(4)))["signal"]
    assert np.array_equal(found * 32768, np.arange(1, 1001).reshape(10, 100))
    text = data.map(signals.random_gain(0.25)).explain()
    assert all(
        each in text for each in ("pcm", str(pcm), "float32[100]", "random_gain(amount=0.25")
    )


def test_draws_follow_from_the_seed_the_epoch_and_the_place(signals, pcm):
    data = signals.pcm(pcm, 1)

    def factors(data, epoch=0, **options):
        loader = fl.Loader(data.batch(100), **options)
        loader.set_epoch(epoch)
        return joined(loader)["signal"][:, 0] * 32768 / np.arange(1, 1001)

    gain = signals.random_gain()
    first = factors(data.map(gain), seed=1, threads=0)
    assert np.allclose([first.min(), first.mean(), first.max()], [0.5, 1, 1.5], atol=0.03)
    assert np.array_equal(first, factors(data.map(gain), seed=1, threads=5))
    assert not np.allclose(first, factors(data.map(gain), seed=2))
    assert not np.allclose(first, factors(data.map(gain), epoch=1, seed=1))
    assert not np.allclose(first**2, factors(data.map(gain, gain), seed=1))
    with pytest.raises(ValueError, match="random_gain is random"):
        data.map(gain).cache()


def test_a_state_resumes_on_moved_files_and_refuses_other_rows(signals, pcm, tmp_path):
    def loader(path, length=100):
        data = signals.pcm(path, length).shuffle().map(signals.random_gain()).batch(2)
        return fl.Loader(data, seed=3)

    first, second = loader(pcm), loader(shutil.copy(pcm, tmp_path / "moved.pcm"))
    head = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert np.array_equal(joined([*head, *second])["signal"], joined(loader(pcm))["signal"])
    with pytest.raises(ValueError, match="state"):
        loader(pcm, 99).load_state_dict(first.state_dict())


def test_a_pickle_loads_the_library_again(signals, pcm):
    data, gain = signals.pcm(pcm, 100), signals.random_gain()
    wanted = str(data.map(gain)[3]["signal"][0])
    assert in_new_process("print(given[3]['signal'][0])", data.map(gain)) == wanted
    code = "print(fl.arrays(signal=given[0]).map(given[1])[3]['signal'][0])"
    assert in_new_process(code, (np.stack([each["signal"] for each in data]), gain)) == wanted


def test_a_conversion_is_split_off_after_an_operation_and_never_across_one(signals):
    data = fl.arrays(image=np.ones((2, 4, 4, 3), np.uint8), signal=np.ones((2, 8), np.float32))
    whole = data.map(ops.compose([signals.random_gain(), ops.to_tensor()]))
    lean = fl.Dataset(without_conversions(whole._node)[0])
    assert "random_gain" in lean.explain()
    assert lean[1]["image"].dtype == np.uint8
    assert np.array_equal(lean[1]["signal"], whole[1]["signal"])
    assert without_conversions(data.map(ops.to_tensor(), signals.random_gain())._node) is None


def test_wrong_arguments_and_schemas_are_refused_at_once(signals, probes, pcm, tmp_path):
    with pytest.raises(ValueError, match="pcm: length must be from 1 to 1000000000, not 0"):
        signals.pcm(pcm, 0)
    with pytest.raises(FileNotFoundError, match="absent"):
        signals.pcm(tmp_path / "absent")
    with pytest.raises(ValueError, match="linked: path is required"):
        probes.source("linked")
    with pytest.raises(ValueError, match="echo: there is no argument 'other'"):
        probes.op("echo", other=1)
    with pytest.raises(ValueError, match="'arrays' is Feedline's own"):
        probes.source("arrays")
    with pytest.raises(ValueError, match=r"'signal' must be float32\[\?\], not int64"):
        fl.arrays(signal=np.arange(3)).map(signals.random_gain())
    with pytest.raises(ValueError, match=r"random_gain: .*no field 'sound'"):
        signals.pcm(pcm, 100).map(signals.random_gain(field="sound"))
    boxed = fl.arrays(image=np.zeros((1, 4, 4, 3), np.uint8), boxes=np.ones((1, 1, 4), np.float32))
    with pytest.raises(ValueError, match="would no longer match"):
        boxed.map(ops.annotate(boxes="boxes"), probes.op("echo"))


def test_a_file_that_changes_is_noticed(signals, pcm):
    data = signals.pcm(pcm, 100)
    pcm.write_bytes(bytes(4000))
    with pytest.raises((OSError, fl.SampleError), match="changed"):
        data[0]


# ---- Planned reads


@pytest.mark.parametrize("place", ["local", "remote"])
def test_chunks_draws_and_a_second_round(probes, numbers, serve, place):
    if place == "remote":
        content = numbers.read_bytes()
        numbers = serve(lambda request: servers.ranged(request, content)) + "/numbers"
    data = probes.source("linked", path=numbers, draws=True).shuffle().batch(16)
    counter(probes, "decoded_chunks").value = 0
    with fl.Loader(data, seed=1, threads=4) as loader:
        found = joined(loader)
    assert counter(probes, "decoded_chunks").value == 8
    assert np.array_equal(found["own"], NUMBERS[found["__id__"]])
    assert np.array_equal(found["next"], NUMBERS[found["own"]])
    assert np.array_equal(found["drawn"], NUMBERS[found["draw"]])
    assert len(set(found["draw"])) > 30
    assert np.array_equal(found["draw"], joined(fl.Loader(data, seed=1, threads=0))["draw"])


def test_on_error_applies(probes, tmp_path):
    np.array([1, 2, -5, 3, 4, 5, 6, 7]).tofile(tmp_path / "bad")
    data = probes.source("linked", path=tmp_path / "bad").batch(8)
    with pytest.raises(fl.SampleError, match=r"sample 2.*-5 is no index"):
        list(fl.Loader(data))
    assert joined(fl.Loader(data, on_error="skip"))["own"].tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_an_operation_reads_only_what_it_needs(probes, files):
    wanted = [[*range(1, size + 1)] for size in range(1, 5)]
    loader = fl.Loader(files.map(probes.op("payload")).batch(4))
    assert [each.tolist() for batch in loader for each in batch["payload"]] == wanted
    assert loader.stats()["epochs"][0]["stages"]["read"]["bytes"] == 4 + 10
    later = files.map(lambda sample: sample, probes.op("payload"))
    assert [sample["payload"].tolist() for sample in later] == wanted


def test_an_operation_on_batches(probes, files):
    data = files.map(probes.op("payload")).batch(3).map(probes.op("pad_payloads"))
    found = [batch["payload"].tolist() for batch in fl.Loader(data)]
    assert found == [[[1, 0, 0], [1, 2, 0], [1, 2, 3]], [[1, 2, 3, 4]]]


def test_fields_from_plan_choose_rows(files):
    for part in files.split([0.5, 0.5], stratify="label"):
        assert sorted(sample["label"] for sample in part) == [0, 1]


def test_all_is_released_whichever_allocation_fails(probes, numbers):
    for fault in itertools.count():
        _core.fault_after(fault)
        try:
            found = probes.source("linked", path=numbers).map(probes.op("echo", whole=7))[9]
        except MemoryError:
            found = None
        left = _core.fault_after(-1)
        assert found is None or (found["next"], found["whole"]) == (NUMBERS[NUMBERS[9]], 7)
        if left >= 0:
            break
    gc.collect()
    names = ("live_states", "live_chunks", "thread_states")
    assert found and [counter(probes, name).value for name in names] == [0, 0, 0]


# ---- Arguments, mistakes and the cache


def echoed(probes, **arguments):
    return fl.arrays(x=np.arange(1)).map(probes.op("echo", **arguments))[0]


def test_arguments_arrive_exactly(probes):
    array = np.arange(12, dtype=np.int16).reshape(3, 4).T
    found = echoed(probes, whole=2**63 - 1, seed=2**64 - 1, numbers=[1, -0.5], array=array)
    assert (int(found["whole"]), int(found["seed"])) == (2**63 - 1, 2**64 - 1)
    assert found["numbers"].tolist() == [1, -0.5]
    assert found["array"].dtype == np.int16 and np.array_equal(found["array"], array)
    assert echoed(probes, whole=-(2**63))["whole"] == -(2**63)
    wrong = {"whole": [2**63, 2.0**63, -(2**63) - 1, 0.5, "1"], "seed": [-1, 2**64], "numbers": [2]}
    for name, values in wrong.items():
        for value in values:
            with pytest.raises(ValueError, match=f"echo: {name} "):
                probes.op("echo", **{name: value})


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("draw", "only with FL_TRAIT_RANDOM"),
        ("end", "failed with the status 1"),
        ("read", "does not return FL_PENDING"),
        ("stage", r"calls set_rows\(\) where it may not"),
        ("endless", "more than 64 rounds"),
        ("huge", "'huge' is int64"),
    ],
)
def test_a_mistake_of_the_plugin_is_an_error(probes, mistake, cause):
    with pytest.raises((ValueError, fl.SampleError), match=cause):
        echoed(probes, mistake=mistake)


def test_cached_results_belong_to_their_arguments_files_and_build(probes, numbers, tmp_path):
    def cached(whole):
        data = probes.source("linked", path=numbers).map(probes.op("echo", whole=whole))
        counter(probes, "runs").value = 0
        sample = data.cache(store="disk")[1]
        return int(sample["own"]), int(sample["whole"]), counter(probes, "runs").value

    assert cached(2**60) == (NUMBERS[1], 2**60, 2)
    assert cached(2**60) == (NUMBERS[1], 2**60, 0)
    assert cached(2**60 + 1) == (NUMBERS[1], 2**60 + 1, 2)
    code = "p = fl.plugins.load(given[0])\nop = p.op('echo', whole=2**60)\n"
    code += "print(p.source('linked', path=given[1]).map(op).cache(store='disk')[1]['whole'])"
    rebuilt = build(PROBES, tmp_path / "rebuilt.so", "-DBUILD=5")
    assert in_new_process(code, (rebuilt, numbers)) == str(2**60 + 5)
    np.array([NUMBERS[0], *NUMBERS[:0:-1]]).tofile(numbers)
    assert cached(2**60) == (NUMBERS[-1], 2**60, 2)


def test_only_cacheable_types_are_kept_on_disk(probes, files):
    with pytest.raises(ValueError, match="a later run could not tell"):
        files.cache(store="disk")
    with pytest.raises(ValueError, match="whether payload has changed"):
        fl.arrays(data=[bytes(2000)]).map(probes.op("payload")).cache(store="disk")


def test_records_are_kept(probes, tmp_path):
    assert echoed(probes, record=str(tmp_path), whole=1)["whole"] == 1
    assert echoed(probes, record=str(tmp_path), whole=2)["whole"] == 1
    assert echoed(probes, record=str(tmp_path / "other"), whole=3)["whole"] == 3


# ---- Loading

SMALL = """#include <feedline/plugin.h>
%s
static const fl_plugin_api *fl;
static fl_status nothing(const void *state, fl_plugin_call *call) { return !state && !call; }
#define OP(name) {sizeof(fl_plugin_type), name, .describe = nothing, .run = nothing}
static const fl_plugin_type first = OP("first"), second = OP("%s");
FL_PLUGIN(fl, &first, &second)
"""


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (SMALL % ("#undef FL_PLUGIN_ABI\n#define FL_PLUGIN_ABI 99", "x"), "ABI version 99"),
        (SMALL % ("", "resize"), "already an operation named 'resize'"),
        (SMALL % ("", "first"), "already an operation named 'first'"),
        ("int other;", "no plug-in"),
    ],
    ids=["version", "built in", "twice", "no entry point"],
)
def test_a_wrong_library_registers_nothing(tmp_path, code, cause):
    (tmp_path / "wrong.c").write_text(code)
    with pytest.raises(ValueError, match=rf"wrong\.so: .*{cause}"):
        fl.plugins.load(build(tmp_path / "wrong.c", tmp_path / "wrong.so"))
    assert "first" not in [name for _, name, _, _ in _core.registered()]


def test_loading(probes, tmp_path):
    assert echoed(fl.plugins.load(probes.path), whole=4)["whole"] == 4
    with pytest.raises(ValueError, match="already a source named 'linked'"):
        fl.plugins.load(shutil.copy(probes.path, tmp_path / "copy.so"))
    with pytest.raises(FileNotFoundError, match=r"absent\.so"):
        fl.plugins.load(tmp_path / "absent.so")
    with pytest.raises(ValueError, match=r"probes\.c: it cannot be loaded"):
        fl.plugins.load(PROBES)


@pytest.mark.parametrize(("name", "width"), [("y", 0), ("y", 3), ("x", 0), ("x", 3), ("z", 1)])
def test_an_operation_is_held_to_what_it_describes(probes, name, width):
    data = fl.arrays(x=np.arange(4))
    of_samples = data.map(probes.op("careless", name=name, width=width))
    on_batches = probes.op("careless_batches", name=name, width=width)
    runs = [lambda: of_samples[0], fl.Loader(of_samples.map(dict)).peek]
    runs.append(fl.Loader(data.batch(2).map(on_batches)).peek)
    if name == "y":
        runs.append(fl.Loader(data.batch(2).map(dict).map(on_batches)).peek)
    for run in runs:
        with pytest.raises(Exception, match=f"careless.*: the plug-in gives .*'{name}'"):
            run()


# ---- Clips


def test_only_the_crop_of_each_frame_is_converted(probes):
    data = fl.arrays(x=np.arange(2)).map(probes.op("ramps"))
    frame, y, x = np.mgrid[:3, :70, :90]
    whole = np.stack([x, y, frame], axis=-1)
    assert np.array_equal(data[0]["video"], whole)
    before = counter(probes, "converted_pixels").value
    assert np.array_equal(data.map(ops.center_crop(40))[0]["video"], whole[:, 15:55, 25:65])
    assert counter(probes, "converted_pixels").value - before == 3 * 40 * 40


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("twice", "puts a frame twice"),
        ("few", "leaves out a frame"),
        ("size", "does not fit the others"),
        ("name", "no clip that it has declared"),
        ("count", r"gives uint8\[4, 70, 90, 3\] for 'video'"),
    ],
)
def test_a_wrong_clip_is_refused(probes, mistake, message):
    data = fl.arrays(x=np.arange(2)).map(probes.op("ramps", mistake=mistake), ops.resize((8, 8)))
    with pytest.raises(Exception, match=f"ramps: the plug-in .*{message}"):
        list(fl.Loader(data.batch(2), on_error="skip"))
