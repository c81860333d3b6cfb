"""Erasing, choices among operations, several views, mixing within a batch, and the draws of all."""

import hashlib
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from augmented import apply, assert_same_distribution, draws, photo, rectangle
from frameworks import optional
from pipelines import MEAN, STD, contents, encoded, noise, write_folder
from scipy import stats

import feedline as fl
from feedline import ops

torch = optional("torch")
v2 = optional("torchvision.transforms.v2")

EXAMPLE = Path(__file__).parents[3] / "examples" / "imagenet.py"
WHITE = np.full((24, 40, 3), 255, np.uint8)


def first_batch(data, **options):
    return fl.Loader(data, threads=0, **{"seed": 0} | options).peek()


# ---- Erasing ----


@pytest.mark.frameworks
@pytest.mark.parametrize("options", [{}, {"p": 1, "scale": (0.5, 1), "ratio": (0.8, 3)}])
def test_erased_rectangles_are_distributed_as_torchvisions(options):
    ours = draws(WHITE, 1000, ops.random_erasing(**options))
    torch.manual_seed(0)
    transform = v2.RandomErasing(**options)
    theirs = [transform(torch.ones(1, 24, 40))[0].numpy() for _ in range(1000)]
    assert_same_distribution(
        [rectangle(image[..., 0] == 0) for image in ours], [rectangle(x == 0) for x in theirs]
    )


@pytest.mark.frameworks
@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_erasing_after_normalize_is_fused_and_changes_only_its_rectangle(layout, dtype):
    source, value = fl.arrays(image=photo(24, 40)[None]).select([0] * 9), (-1.7, 1e-6, 3)
    plain = source.map(ops.normalize(MEAN, STD, dtype, layout))
    erased = plain.map(ops.random_erasing(0.7, value=value))
    assert erased.explain().count("map ") == 1
    ours, expected = (first_batch(d.batch(9), output="torch")["image"] for d in (erased, plain))
    marked = torch.from_numpy(draws(WHITE, 9, ops.random_erasing(0.7))[..., 0] == 0)
    assert marked.any()
    pixels = expected.permute(0, 2, 3, 1) if layout == "chw" else expected
    pixels[marked] = torch.tensor(value).to(dtype)
    assert torch.equal(ours, expected)


def test_erasing_with_noise():
    images = draws(WHITE, 40, ops.to_tensor(), ops.random_erasing(1, value="random"))
    values = images[images != 1]
    assert stats.kstest(values, "norm").pvalue > 0.001
    assert len(np.unique(values)) > 0.99 * len(values) > 5000


# ---- Choices ----


def test_random_apply_runs_all_or_none():
    pixels, steps = photo(9, 12), [ops.random_invert(1), ops.random_horizontal_flip(1)]
    images = draws(pixels, 2000, ops.random_apply(steps, 0.3))
    applied, kept = ((images == x).all(axis=(1, 2, 3)) for x in (255 - pixels[:, ::-1], pixels))
    assert (applied ^ kept).all()
    assert stats.binomtest(int(applied.sum()), 2000, 0.3).pvalue > 0.001


def scaled(factor):
    return ops.color_jitter((factor, factor))


def test_random_choice_follows_its_weights_to_any_depth():
    inner = ops.random_choice([scaled(0.2), scaled(0.3)])
    branches = [ops.compose([]), inner, scaled(2), ops.compose([scaled(0.5), scaled(1.5)])]
    step = ops.random_choice(branches, [2, 4, 0, 2])
    levels, counts = np.unique(draws(np.uint8([[100]]), 2000, step), return_counts=True)
    assert levels.tolist() == [20, 30, 75, 100]
    assert stats.chisquare(counts).pvalue > 0.001


def test_held_operations_draw_apart():
    step = ops.random_apply([ops.random_invert(), ops.random_horizontal_flip()], 0.5)
    _, counts = np.unique(draws(np.uint8([[1, 2]]), 4000, step)[:, 0, 0], return_counts=True)
    assert stats.chisquare(counts, np.array([5, 1, 1, 1]) * 500).pvalue > 0.001


def test_the_plan_knows_what_all_branches_agree_on():
    data = fl.arrays(image=photo(20, 30)[None])
    same = ops.random_choice([ops.center_crop(8), ops.resize((8, 8))])
    assert "uint8[8, 8, 3]" in data.map(same).explain()
    assert "uint8[20, ?, 3]" in data.map(ops.random_apply([ops.center_crop((20, 4))])).explain()
    assert data.map(same, ops.to_tensor()).explain().count("map ") == 1
    assert repr(same).startswith("random_choice([center_crop(size=8, field=image), resize(")


def test_a_choice_of_erasings_may_follow_normalize():
    step = ops.random_choice([ops.random_erasing(1, value=value) for value in (2, 3)])
    assert set(draws(WHITE, 20, ops.to_tensor(), step).max(axis=(1, 2, 3))) == {2, 3}


# ---- Views ----


def test_views_share_one_decode_and_nothing_else(tmp_path):
    steps = [
        ops.random_resized_crop(16),
        ops.random_apply([ops.color_jitter(0.4)]),
        ops.to_tensor(),
    ]
    small = ops.resize((5, 6))
    decoded = fl.image_folder(write_folder(tmp_path, 6)).map(ops.decode_image())
    data = decoded.map(ops.views({"image": steps, "other": steps, "small": small})).batch(6)
    with fl.Loader(pickle.loads(pickle.dumps(data)), seed=0, threads=0) as loader:
        (batch,) = loader
    assert data.explain().count("decode_image") == 1
    assert set(batch) == {"image", "other", "small", "label", "__id__", "__valid__"}
    assert batch["image"].shape == batch["other"].shape == (6, 3, 16, 16)
    assert (batch["image"] != batch["other"]).any(axis=(1, 2, 3)).all()
    assert np.array_equal(batch["small"], first_batch(decoded.map(small).batch(6))["image"])
    assert np.array_equal(batch["other"], first_batch(decoded.map(*steps).batch(6))["image"])


def test_a_view_never_sees_what_another_did():
    pixels = photo(12, 12)
    step = ops.views({"a": ops.random_invert(1), "b": [], "c": ops.random_erasing(1)}, field="x")
    sample = fl.arrays(x=pixels[None]).map(step)[0]
    assert "x" not in sample
    assert np.array_equal(sample["a"], 255 - pixels)
    assert np.array_equal(sample["b"], pixels)


# ---- Mixing ----


def labelled(count, height=10, width=14):
    images = np.stack([noise(height, width, seed) for seed in range(count)])
    return fl.arrays(image=images, label=np.arange(count))


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [(10, 14), (120, 101)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_mixup_is_torchvisions(dtype, size):
    data = labelled(5, *size).map(ops.normalize(MEAN, STD, dtype)).batch(5)
    plain = first_batch(data, output="torch")
    ours = first_batch(data.map(ops.mixup(num_classes=7)), output="torch")
    share = float(ours["label"][0, 0])
    transform = v2.MixUp(num_classes=7)
    transform.make_params = lambda _: {"lam": share}
    images, labels = transform(plain["image"].float(), plain["label"])
    assert 0.01 < share < 0.99
    torch.testing.assert_close(ours["label"], labels, rtol=0, atol=1e-7)
    torch.testing.assert_close(
        ours["image"], images.to(dtype), rtol=torch.finfo(dtype).eps, atol=1e-6
    )


@pytest.mark.parametrize("size", [(10, 14), (150, 131), (5, 9000)])
@pytest.mark.parametrize("steps", [[], [ops.to_tensor()], [ops.to_tensor("float16", "hwc")]])
def test_cutmix_pastes_one_rectangle_from_the_sample_before(steps, size):
    data = labelled(4, *size).map(*steps).batch(4)
    plain = first_batch(data)["image"]
    for seed in range(4):
        ours = first_batch(data.map(ops.cutmix(num_classes=4)), seed=seed)
        before, after = (
            x if x.shape[3] == 3 else x.transpose(0, 2, 3, 1) for x in (plain, ours["image"])
        )
        marked = (before != after).any(axis=(0, 3))
        rectangle(marked)
        assert np.array_equal(after, np.where(marked[..., None], np.roll(before, 1, 0), before))
        expected = np.eye(4) * (1 - marked.mean()) + np.roll(np.eye(4), 1, 0) * marked.mean()
        np.testing.assert_allclose(ours["label"], expected, atol=1e-6)


def pairs(count, step):
    """Batches of a black image of class 0 and a white one of class 1."""
    data = fl.arrays(image=np.stack([0 * WHITE, WHITE]), label=np.arange(2)).select([0, 1] * count)
    return list(fl.Loader(data.map(ops.to_tensor()).batch(2).map(step), threads=0))


@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_mixup_draws_from_the_beta_distribution(alpha):
    shares = [batch["label"][0, 0] for batch in pairs(1500, ops.mixup(alpha=alpha, num_classes=2))]
    assert stats.kstest(np.float64(shares), stats.beta(alpha, alpha).cdf).pvalue > 0.001


@pytest.mark.frameworks
def test_cutmix_draws_torchvisions_rectangles():
    ours = [rectangle(b["image"][0, 0] == 1) for b in pairs(800, ops.cutmix(num_classes=2))]
    torch.manual_seed(0)
    transform, images = v2.CutMix(num_classes=2), torch.zeros(2, 1, 24, 40)
    images[1] = 1
    theirs = [transform(images, torch.arange(2))[0][0, 0].numpy() for _ in range(800)]
    assert_same_distribution(ours, [rectangle(image == 1) for image in theirs])


def test_a_choice_is_made_for_each_batch():
    both = [ops.mixup(alpha=9, num_classes=2), ops.cutmix(num_classes=2)]
    batches = pairs(400, ops.random_apply([ops.random_choice(both, (3, 1))], 0.8))
    untouched = sum(batch["label"].dtype == np.int64 for batch in batches)
    blended = sum(0 < batch["image"][0, 0, 0, 0] < 1 for batch in batches)
    assert (
        stats.chisquare([untouched, blended, 400 - untouched - blended], [80, 240, 80])[1] > 0.001
    )


def test_shares_are_mixed_again():
    twice = ops.compose([ops.mixup(num_classes=2), ops.mixup()])
    for batch in pairs(5, twice):
        np.testing.assert_allclose(batch["label"][:, 1], batch["image"][:, 0, 0, 0], atol=1e-6)


@pytest.mark.parametrize("mix", [ops.mixup, ops.cutmix])
@pytest.mark.parametrize("corrupt", [(0, 3, 5), (0, 1, 2, 4, 5), range(6)])
def test_replacements_are_never_mixed(tmp_path, mix, corrupt):
    data = fl.image_folder(write_folder(tmp_path, 60, corrupt)).map(ops.decode_image())
    data = data.map(ops.resize((12, 12)), ops.to_tensor()).batch(6)
    step = mix(alpha=50, num_classes=3)
    plain, ours = (first_batch(d, on_error="replace") for d in (data, data.map(step)))
    real = ours["__valid__"]
    assert (~real).sum() == len(corrupt)
    assert np.array_equal(ours["image"][~real], plain["image"][~real])
    assert np.array_equal(ours["label"][~real], np.eye(3)[plain["label"][~real]])
    if real.any():
        alone = fl.arrays(image=plain["image"][real], label=plain["label"][real])
        expected = first_batch(alone.batch(6).map(step))
        assert np.array_equal(ours["image"][real], expected["image"])
        assert np.array_equal(ours["label"][real], expected["label"])


def test_fillers_are_never_mixed():
    data = labelled(5).map(ops.to_tensor()).batch(2).map(ops.mixup(alpha=50, num_classes=5))
    batches = [b for r in (0, 1) for b in fl.Loader(data, rank=r, world_size=2, threads=0)]
    assert not all(batch["__valid__"].all() for batch in batches)
    for batch in batches:
        real = batch["__valid__"]
        assert set(batch["label"][real].nonzero()[1]) == set(batch["__id__"][real])


def test_a_label_out_of_range_names_its_sample():
    data = labelled(5).map(ops.to_tensor()).batch(5).map(ops.mixup(num_classes=4))
    with pytest.raises(fl.SampleError, match="'label' is 4, but num_classes is 4") as caught:
        first_batch(data)
    assert caught.value.id == 4


def test_mixing_checks_what_a_function_returns():
    data = labelled(3).map(lambda s: {"image": s["image"] / np.float32(2), "label": s["label"]})
    assert first_batch(data.batch(3).map(ops.mixup(num_classes=3)))["label"].shape == (3, 3)
    with pytest.raises(ValueError, match="pass num_classes"):
        first_batch(data.batch(3).map(ops.mixup()))


# ---- All together ----


@pytest.mark.parametrize(("recipe", "labels"), [("plain", (4,)), ("modern", (4, 3))])
def test_the_examples_recipes(tmp_path, recipe, labels):
    dataset = runpy.run_path(str(EXAMPLE))["dataset"]
    batch = first_batch(dataset(write_folder(tmp_path, 6), recipe, 4, 32))
    assert (batch["image"].shape, batch["label"].shape) == ((4, 3, 32, 32), labels)


@pytest.mark.frameworks
def test_the_example_trains(tmp_path, monkeypatch, capsys):
    options = ["--batch-size", "2", "--size", "32", "--steps", "1"]
    monkeypatch.setattr(sys, "argv", ["imagenet.py", str(write_folder(tmp_path, 6)), *options])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert 0 < float(capsys.readouterr().out.removeprefix("step 0: loss ")) < 100


def nested(depth):
    return ops.random_apply([nested(depth - 1)]) if depth else ops.grayscale()


MIXUP = ops.mixup(num_classes=3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.random_erasing(value="noise"), "value must be one of 'random'"),
        (lambda: ops.random_erasing(scale=(0, 2)), "scale must be from 0 to 1"),
        (lambda: apply(WHITE, ops.random_erasing(value="random")), "after normalize"),
        (lambda: apply(WHITE, ops.random_erasing(value=0.5)), "whole numbers"),
        (lambda: apply(WHITE, ops.random_erasing(value=(1, 2))), "value has 2 numbers"),
        (lambda: ops.random_apply([]), "at least one operation"),
        (lambda: ops.random_apply([ops.to_tensor()]), "cannot hold to_tensor"),
        (lambda: ops.random_apply([ops.decode_image()]), "cannot hold decode_image"),
        (lambda: ops.random_apply([ops.views({"a": []})]), "cannot hold views"),
        (lambda: ops.random_choice([ops.grayscale(), MIXUP]), "only one of them works on batches"),
        (lambda: ops.random_choice([ops.grayscale(), ops.grayscale(field="x")]), "one field"),
        (lambda: ops.random_choice([MIXUP], [1, 2]), "one number for each of the 1"),
        (lambda: ops.random_choice([MIXUP], [0]), "all zeros"),
        (lambda: nested(17), "more than 16 deep"),
        (lambda: ops.views({}), "at least one"),
        (lambda: ops.views({"a": MIXUP}), "only operations on its own pixels"),
        (lambda: ops.views({"a": ops.grayscale(field="b")}), "leave out field='b'"),
        (lambda: labelled(2).map(ops.views({"label": []})), "a field 'label' already"),
        (lambda: fl.arrays(image=[encoded(WHITE)]).map(ops.views({"a": []})), "decode_image"),
        (lambda: ops.mixup(alpha=0), "alpha must be"),
        (lambda: labelled(2).map(MIXUP), "after batch"),
        (lambda: labelled(2).map(ops.random_choice([MIXUP])), "after batch"),
        (lambda: labelled(2).batch(2).map(MIXUP), "put normalize"),
        (lambda: labelled(2).batch(2).map(ops.cutmix()), "pass num_classes"),
        (lambda: labelled(2).batch(2).map(ops.cutmix(labels="y")), "'y'"),
        (lambda: labelled(2, 4, 9).batch(2).map(ops.cutmix(num_classes=2)), "pass layout"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.frameworks
def test_only_operations_can_be_held():
    with pytest.raises(TypeError, match="only operations made by feedline"):
        ops.random_apply([v2.Grayscale()])
    with pytest.raises(TypeError, match="takes a list"):
        ops.random_apply(ops.grayscale())


PINNED = {
    "jitter": ([ops.color_jitter(0.4, 0.4, 0.4, 0.1), ops.random_grayscale(0.2)], "03e30f1488e0"),
    "blur": ([ops.gaussian_blur(9), ops.random_solarize(128)], "c7df49064c23"),
    "rotation": ([ops.random_rotation(180, "bicubic")], "aa772abd5913"),
    "affine": (
        [ops.random_affine(30, (0.1, 0.2), (0.5, 2), (-9, 9, -9, 9), "bilinear")],
        "db0a48fa7383",
    ),
    "rand_augment": ([ops.rand_augment()], "596c4a0b07b7"),
    "trivial_augment": ([ops.trivial_augment_wide(interpolation="bilinear")], "1fd457c7d664"),
    "erasing": (
        [ops.random_erasing(), ops.to_tensor(), ops.random_erasing(value="random")],
        "e4a00a735c70",
    ),
    "choices": (
        [ops.random_apply([ops.random_choice([scaled(2), ops.random_invert()])])],
        "1c7f4959ae51",
    ),
    "views": ([ops.views({"b": ops.random_crop(9), "image": ops.random_crop(9)})], "888db37e011e"),
    "mixing": ([ops.to_tensor()], "0d2b44e9c574"),
}


@pytest.mark.parametrize("name", PINNED)
def test_draws_never_change_and_need_no_particular_thread(name):
    steps, digest = PINNED[name]
    pixels = (np.arange(20 * 37 * 3) ** 2 % 251).astype(np.uint8).reshape(20, 37, 3)
    data = fl.arrays(image=np.stack([pixels, ~pixels]), label=np.arange(2)).select([0, 1] * 32)
    data = data.map(*steps).batch(4)
    if name == "mixing":
        data = data.map(ops.random_choice([MIXUP, ops.cutmix(alpha=0.3, num_classes=3)]))
    batches = list(fl.Loader(data, seed=7, threads=0))
    assert contents(batches) == contents(fl.Loader(data, seed=7, threads=3))
    found = hashlib.sha256(b"".join(b[key].tobytes() for b in batches for key in sorted(b)))
    assert found.hexdigest()[:12] == digest
