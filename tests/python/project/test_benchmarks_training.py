"""The MLPerf, accuracy and GPU benchmarks at their smallest, in this process. Nothing is timed."""

import argparse
import contextlib
import importlib
import json
import os
import sys
from pathlib import Path

import coco_files
import numpy as np
import pytest
import torch
from pipelines import encoded, noise, write_folder
from tfrecord.writer import TFRecordWriter
from token_files import piece_model, sentences, write_lines

import feedline as fl
from feedline import ops

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
BRIEFLY = ("--rounds", 1, "--seconds", 0)

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")


@pytest.fixture
def script(monkeypatch):
    """Imports a benchmark, and afterwards undoes what running one changes."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", os.environ["FEEDLINE_CACHE_DIR"])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled), torch.random.fork_rng():
        yield importlib.import_module
    torch.set_num_threads(threads)


@pytest.fixture
def result_of(capsys):
    def run(module, *args):
        module.main([*map(str, args), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name in ("imagenet", "coco/train2017", "coco/annotations", "wmt"):
        (root / name).mkdir(parents=True)
    for row in range(3):
        (root / f"imagenet/{row}.jpg").write_bytes(encoded(noise(40, 50 + row, row)))
    content = coco_files.document([(48, 40), (30, 30), (40, 44), (50, 40)], most_boxes=2)
    _, annotations = coco_files.write(root / "coco/train2017", content)
    annotations.rename(root / "coco/annotations/instances_train2017.json")
    for language in ("en", "de"):
        write_lines(root / f"wmt/train.{language}", sentences(40))
    (root / "wmt/pieces.model").write_bytes(piece_model())
    return root


@pytest.fixture
def mlperf(script, monkeypatch):
    """With small batches, and rivals that do their jobs in this process."""
    module = script("mlperf")
    children = {module.detection.__file__: module.detection.run_job}
    children[module.text.__file__] = module.text.run_one

    def run_here(_python, path, job):
        with contextlib.redirect_stdout(None):  # pycocotools prints
            return children[path](argparse.Namespace(**json.loads(json.dumps(job, default=str))))

    monkeypatch.setattr(module.common, "run_child", run_here)
    monkeypatch.setattr(module, "GRID", module.GRID[:2])
    monkeypatch.setattr(module.detection, "BATCH_SIZES", {"ssd": 2, "mask_rcnn": 1})
    monkeypatch.setattr(module.detection.rivals, "__defaults__", (["pillow"], [1]))
    return module


def test_every_mlperf_pipeline_runs_three_ways_and_beside_pytorch(mlperf, result_of, data, capsys):
    options = "--images", 4, "--peer-seconds", 0.001, "--peers-dir", data / "none"
    pipelines = result_of(mlperf, data, *options, *BRIEFLY)["pipelines"]
    assert list(pipelines) == ["resnet50", "ssd", "mask_rcnn", "gnmt", "transformer"]
    for name, pipeline in pipelines.items():
        rivals = [] if name == "resnet50" else ["torch"]
        assert list(pipeline["loaders"]) == ["sequential", "hand-tuned", "auto", *rivals]
        assert pipeline["loaders"]["sequential"]["speed_up"] == 1
    assert (pipelines["resnet50"]["samples"], pipelines["transformer"]["samples"]) == (4, 40)
    mlperf.report(pipelines, argparse.Namespace(first_epoch=False))
    assert capsys.readouterr().out.count("| hand-tuned |") == 5


def test_sequential_is_unfused_and_other_bytes_are_refused(mlperf):
    def photos(*steps):
        source = fl.arrays(image=[encoded(noise(20, 30, row)) for row in range(4)])
        return source.map(ops.decode_image(), ops.resize(16), *steps).batch(2)

    other = photos().map(ops.pad_images(32, ops.to_tensor()))
    fused = photos().map(ops.pad_images(32, ops.normalize((0.5,) * 3, (0.2,) * 3)))
    plan = mlperf.unfused(fused).explain()
    assert "fused" in fused.explain()
    assert "fused" not in plan
    assert plan.index("normalize(") < plan.index("pad_images(")
    assert mlperf.check_same_epoch(fused, mlperf.unfused(fused)) == 4
    with pytest.raises(SystemExit, match="in step 0, 'image' differs"):
        mlperf.check_same_epoch(fused, other)


def test_timms_recipe_runs_on_both_sides(script, result_of, tmp_path, monkeypatch):
    module = script("timm_recipe")
    monkeypatch.setattr(
        module.common, "run_child", lambda _, __, job: module.run_one(argparse.Namespace(**job))
    )
    options = write_folder(tmp_path, 3), "--batch-size", 2, "--workers", 0, *BRIEFLY
    table = result_of(module, *options)
    assert list(table) == ["native", "timm with its prefetcher:0", "timm:0"]
    assert max(table[name]["ratio"] for name in list(table)[1:]) == 1
    assert len(result_of(module, *options, "--bytes")) == 2
    assert len(result_of(module, *options, "--ops")) == 20


def test_a_child_returns_its_result_or_its_error(script, tmp_path):
    common, child = script("common"), tmp_path / "child.py"
    child.write_text("import common\ncommon.serve_child(lambda job: {'half': 1 / job.count})")
    path = {"PYTHONPATH": str(BENCHMARKS)}
    assert common.run_child(sys.executable, child, {"count": 2}, **path) == {"half": 0.5}
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        common.run_child(sys.executable, child, {"count": 0}, **path)


def test_both_loaders_learn_to_tell_bars_apart(script, result_of, tmp_path, capsys):
    writer = TFRecordWriter(str(tmp_path / "bars.tfrecord"))
    for row in range(160):
        image = np.full((28, 28), -0.5)
        (image.T if row % 2 else image)[11:17, 4:24] = 0.5
        writer.write({"image_floats": (image.ravel(), "float"), "image_class": (row % 2, "int")})
    writer.close()
    accuracy = script("accuracy")
    options = "--seeds", 2, "--epochs", 4, "--workers", 0, "--model-threads", 1
    result = result_of(accuracy, tmp_path / "bars.tfrecord", *options)
    assert (result["trained_on"], result["held_out"], result["agree"]) == (128, 32, True)
    for runs in result["runs"].values():
        assert [run["final_accuracy"] for run in runs] == [1, 1]
        assert all(run["epochs_to_target"] for run in runs)
    for run in result["runs"]["PyTorch"]:
        run.update(final_accuracy=0.5, seconds_to_target=None, epochs_to_target=None)
    accuracy.report(result | accuracy.agreement(result["runs"]))
    output = capsys.readouterr().out
    assert "| 0 of 2 | never |" in output
    assert "do NOT agree" in output


def test_the_gpu_benchmark_runs_on_the_cpu(script, result_of, data, monkeypatch, capsys):
    gpu, shapes = script("gpu"), []

    def small_model(num_classes):
        model = torch.nn.Sequential(torch.nn.Conv2d(3, num_classes, 1, 224), torch.nn.Flatten())
        model.register_forward_pre_hook(lambda _, images: shapes.append(images[0].shape))
        return model

    monkeypatch.setattr(gpu.plain_torch, "resnet50", small_model)
    options = "--device", "cpu", "--images", 4, "--batch-size", 2, "--steps", 2, "--workers", 0
    result = result_of(gpu, data / "imagenet", *options, "--offload", "normalize", *BRIEFLY)
    loaders = ["PyTorch", "Feedline", "Feedline, normalize"]
    assert list(result["step_seconds"]) == ["repeated batch", *loaders]
    assert list(result["rates_to_device"]) == loaders
    assert shapes == [(2, 3, 224, 224)] * (1 + 4 * (1 + 2))
    threads = [row["threads"] for row in result["scaling"]]
    assert (threads[0], threads[-1]) == (1, len(os.sched_getaffinity(0)))
    gpu.report(result)
    assert "| repeated batch |" in capsys.readouterr().out


def test_the_device_decoders_benchmark_runs_on_the_cpu(script, result_of, data, capsys):
    module, options = (
        script("device_decoder"),
        ("--images", 4, "--batch-size", 4, "--device", "cpu"),
    )
    result = result_of(module, data / "imagenet", *options, *BRIEFLY)
    assert all(0 < each["sent_bytes"] < 224 * 224 for each in result["host"].values())
    assert list(result["rates"]["training"]) == ["kernels", "with_copy", "loader"]
    module.report(result)
    assert capsys.readouterr().out.count("| validation |") == 2


def test_the_stand_ins_for_torchvision_do_its_work(script, tmp_path):
    from torch.utils.flop_counter import FlopCounterMode
    from torchvision.models import resnet50

    def cost(model):
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(2, 3, 224, 224))
        return counter.get_total_flops(), sum(each.numel() for each in model.parameters())

    plain = script("plain_torch")
    with torch.device("meta"):
        assert cost(plain.resnet50(1000)) == cost(resnet50())
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/0.jpg").write_bytes(encoded(noise(40, 50, 0)))
    image, label = plain.TrainingPhotos(tmp_path)[0]
    assert (image.shape, image.dtype, label) == ((3, 224, 224), torch.float32, 0)


def test_diffusion_buckets_run_beside_every_peer(script, data, monkeypatch, capsys):
    module = script("diffusion")
    monkeypatch.setattr(
        module.common, "run_child", lambda _, __, job: module.run_job(argparse.Namespace(**job))
    )
    options = "--resolution", 64, "--workers", 1, "--json"
    module.main([*map(str, (data / "imagenet", *options, *BRIEFLY))])
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {row["loader"] for row in rows} == {"feedline", *module.PEERS}
