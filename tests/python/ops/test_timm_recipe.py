"""The rest of timm's recipe: erasing, Mixup and repeated augmentation, and all of it together."""

import hashlib
import itertools
import pickle
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from augmented import apply, assert_same_distribution, draws, rectangle
from frameworks import optional
from pipelines import MEAN, STD, contents, ids, noise, numbers, write_folder
from scipy import stats

import feedline as fl
from feedline import ops

torch = optional("torch")
timm_data = optional("timm.data")

EXAMPLE = Path(__file__).parents[3] / "examples" / "timm_recipe.py"
WHITE = np.full((24, 40, 3), 255, np.uint8)


@pytest.fixture
def seeded():
    """The generators that timm draws from."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def first_batch(data, **options):
    return fl.Loader(data, threads=0, **{"seed": 0} | options).peek()


# ---- Erasing ----


@pytest.mark.frameworks
@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
@pytest.mark.parametrize("counts", [{}, {"max_count": 3}, {"min_count": 2}])
def test_erasing_is_distributed_as_timms(mode, counts):
    def traits(image):
        marked = image[0] != 1
        first = image[:, marked][:, 0] if marked.any() else (1, 1, 1)
        return marked.sum(), marked.any(0).sum(), marked.argmax(), len(np.unique(image)), *first

    op = ops.random_erasing(0.8, (0.02, 1 / 3), (0.3, 1 / 0.3), mode=mode, **counts)
    erase = timm_data.random_erasing.RandomErasing(0.8, mode=mode, device="cpu", **counts)
    theirs = [traits(erase(torch.ones(3, 24, 40)).numpy()) for _ in range(600)]
    assert_same_distribution([*map(traits, draws(WHITE, 600, ops.to_tensor(), op))], theirs)


def test_pixel_noise_is_normal_and_independent():
    op = ops.random_erasing(1, (0.9, 0.9), (1, 1), mode="pixel")
    images = draws(np.full((150, 150, 3), 255, np.uint8), 16, ops.to_tensor(), op)
    top, left, height, width = np.array([rectangle(image[0] != 1) for image in images]).T
    boxes = zip(images, top, left, height, width, strict=True)
    values = np.stack([image[:, y : y + h, x : x + w].ravel() for image, y, x, h, w in boxes])
    flat = values.ravel().astype(float)
    assert stats.kstest(flat, "norm").pvalue > 0.001
    assert stats.binomtest(int((abs(flat) > 3.5).sum()), len(flat), 4.653e-4).pvalue > 0.001
    for power, lag in itertools.product((1, 2), (1, 2, 128, 256, values.shape[1])):
        assert abs(np.corrcoef(flat[lag:] ** power, flat[:-lag] ** power)[0, 1]) < 0.004


@pytest.mark.parametrize("mode", ["rand", "pixel"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_random_values_are_the_same_in_each_format(mode, dtype):
    op = ops.random_erasing(1, mode=mode, max_count=3)
    expected = draws(WHITE, 9, ops.to_tensor(), op).transpose(0, 2, 3, 1).astype(dtype)
    assert np.array_equal(draws(WHITE, 9, ops.to_tensor(dtype, "hwc"), op), expected)


# ---- Mixup ----


def labelled(count, height=10, width=14):
    images = np.stack([noise(height, width, seed) for seed in range(count)])
    return fl.arrays(image=images, label=np.arange(count))


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [(10, 14), (9, 1100)])
@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_blends_have_timms_bits(mode, size):
    data = labelled(6, *size).map(ops.normalize(MEAN, STD)).batch(6)
    plain = first_batch(data, output="torch")
    sharp, ours = (
        first_batch(data.map(ops.timm_mixup(mode=mode, label_smoothing=each, num_classes=7)))
        for each in (0, 0.1)
    )
    shares = sharp["label"].diagonal()
    assert len(set(shares)) == {"batch": 1, "pair": 3, "elem": 6}[mode]
    mixup = timm_data.Mixup(mode=mode, num_classes=7)
    mixup._params_per_batch = lambda: (float(shares[0]), False)
    mixup._params_per_elem = lambda count: (shares[:count].copy(), np.zeros(count, bool))
    images, labels = mixup(plain["image"].clone(), plain["label"])
    assert np.array_equal(ours["image"], images)
    assert np.array_equal(ours["label"], labels)


@pytest.mark.frameworks
def test_bytes_are_blended_as_in_timms_collate():
    data = labelled(4, 33, 35).batch(4)
    plain = first_batch(data)
    ours = first_batch(data.map(ops.timm_mixup(label_smoothing=0, num_classes=4)))
    collate = timm_data.FastCollateMixup(label_smoothing=0, num_classes=4)
    collate._params_per_batch = lambda: (float(ours["label"][0, 0]), False)
    images, _ = collate(list(zip(plain["image"], plain["label"], strict=True)))
    assert np.array_equal(ours["image"], images)


@pytest.mark.frameworks
def test_several_labels_are_smoothed_as_timms():
    labels = np.uint8([[1, 0, 1], [0, 0, 1]])
    data = fl.arrays(image=np.float32([[0], [1]]), label=labels).batch(2)
    ours = first_batch(data.map(ops.timm_mixup(multi_label=True)))
    share = float(ours["image"][1, 0])
    expected = timm_data.mixup.mixup_target(torch.tensor(labels), 3, share, 0.1, multi_label=True)
    assert np.array_equal(ours["label"], expected)


@pytest.mark.parametrize("size", [(10, 14), (5, 1500)])
@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("steps", [[], [ops.to_tensor()], [ops.to_tensor("float16", "hwc")]])
def test_cutmix_pastes_a_rectangle_from_the_other_end(steps, mode, size):
    data = labelled(5, *size).map(*steps).batch(5)
    op = ops.timm_mixup(0, 1, mode=mode, label_smoothing=0.2, num_classes=5)
    for seed in range(4):
        plain, ours = first_batch(data)["image"], first_batch(data.map(op), seed=seed)
        before, after = (
            x if x.shape[3] == 3 else x.transpose(0, 2, 3, 1) for x in (plain, ours["image"])
        )
        marked = (before != after).any(axis=3)
        boxes = [rectangle(each) for each in marked]
        assert mode == "elem" or boxes == boxes[::-1]
        assert np.array_equal(after, np.where(marked[..., None], before[::-1], before))
        taken = marked.mean(axis=(1, 2))[:, None]
        expected = np.eye(5) * (1 - taken) + np.eye(5)[::-1] * taken
        np.testing.assert_allclose(ours["label"], expected * 0.8 + 0.04, atol=1e-6)


@pytest.mark.frameworks
@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize(
    "options",
    [
        {"mixup_alpha": 0.8, "cutmix_alpha": 1},
        {"mixup_alpha": 4, "cutmix_alpha": 0.3, "prob": 0.7, "switch_prob": 0.8, "mode": "elem"},
        {"mixup_alpha": 0, "cutmix_alpha": 2, "correct_lam": False, "mode": "pair"},
        {"cutmix_minmax": (0.2, 0.8)},
    ],
)
def test_mixing_is_distributed_as_timms(options):
    def traits(images, labels):
        shares = np.round(np.float64(labels[:, 0]), 5)
        return *rectangle(images[0, 0] == 1), images[0].mean(), *shares, shares.sum().round(3)

    pair = np.zeros((2, 1, 8, 11), np.float32)
    pair[1] = 1
    data = fl.arrays(image=pair, label=np.arange(2)).select([0, 1] * 1500).batch(2)
    loader = fl.Loader(data.map(ops.timm_mixup(num_classes=2, **options)), seed=0, threads=0)
    mixup = timm_data.Mixup(num_classes=2, **options)
    theirs = [mixup(torch.tensor(pair), torch.arange(2)) for _ in range(1500)]
    assert_same_distribution(
        [traits(batch["image"], batch["label"]) for batch in loader],
        [traits(images.numpy(), labels.numpy()) for images, labels in theirs],
    )


def test_labels_are_smoothed_in_a_batch_that_is_not_mixed():
    data = labelled(4).batch(4)
    ours = first_batch(data.map(ops.timm_mixup(prob=0, num_classes=4)))
    assert np.array_equal(ours["image"], first_batch(data)["image"])
    np.testing.assert_allclose(ours["label"], np.eye(4) * 0.9 + 0.025, atol=1e-7)


@pytest.mark.parametrize("mix", [ops.mixup, ops.cutmix])
def test_label_smoothing_changes_only_the_labels(mix):
    data = labelled(4).map(ops.to_tensor()).batch(4)
    plain, ours = (
        first_batch(data.map(mix(num_classes=5, label_smoothing=each))) for each in (None, 0.1)
    )
    assert np.array_equal(ours["image"], plain["image"])
    np.testing.assert_allclose(ours["label"], plain["label"] * 0.9 + 0.02, atol=1e-6)


@pytest.mark.parametrize("corrupt", [(0, 3), (1, 4, 5), range(6)])
def test_replacements_are_never_mixed(tmp_path, corrupt):
    data = fl.image_folder(write_folder(tmp_path, 60, corrupt)).map(ops.decode_image())
    data = data.map(ops.resize((12, 12)), ops.to_tensor()).batch(6)
    op = ops.timm_mixup(50, 50, mode="elem", label_smoothing=0, num_classes=3)
    plain, ours = (first_batch(each, on_error="replace") for each in (data, data.map(op)))
    real = ours["__valid__"]
    assert (~real).sum() == len(corrupt)
    assert np.array_equal(ours["image"][~real], plain["image"][~real])
    assert np.array_equal(ours["label"][~real], np.eye(3)[plain["label"][~real]])
    if real.any():
        alone = fl.arrays(image=plain["image"][real], label=plain["label"][real])
        assert np.array_equal(ours["image"][real], first_batch(alone.batch(6).map(op))["image"])


# ---- Repeated augmentation ----


def epoch(data, **options):
    return ids(fl.Loader(data, threads=0, **{"seed": 0} | options))


@pytest.mark.frameworks
@pytest.mark.parametrize(("repeats", "ranks"), [(3, 1), (3, 4), (2, 2), (1.1, 4), (2.5, 2)])
def test_each_rank_gets_the_rows_that_timms_sampler_gives(repeats, ranks):
    shuffled = np.array(epoch(numbers(512).shuffle().batch(512)))
    data = numbers(512).repeated_augmentation(repeats).batch(16)
    for rank in range(ranks):
        sampler = timm_data.distributed_sampler.RepeatAugSampler(
            range(512), ranks, rank, shuffle=False, num_repeats=repeats
        )
        assert epoch(data, rank=rank, world_size=ranks) == shuffled[list(sampler)].tolist()


def test_each_epoch_repeats_other_rows():
    data = numbers(30).shuffle().repeated_augmentation()
    assert "order    repeated_augmentation: 30 samples an epoch" in data.explain()
    with fl.Loader(data.batch(30), seed=0, threads=0) as loader:
        epochs = np.array([ids(loader) for _ in range(30)]).reshape(30, 10, 3)
    assert (epochs == epochs[..., :1]).all()
    assert all(len(set(each[:, 0])) == 10 for each in epochs)
    assert len(np.unique(epochs)) == 30
    assert sorted(epoch(numbers(5).repeated_augmentation(3, 15).batch(4))) == sorted(
        [*range(5)] * 3
    )


@pytest.mark.parametrize(("rows", "ranks"), [(13, 3), (25, 4), (2, 3), (31, 2)])
def test_ranks_take_equal_steps_and_share_each_epoch(rows, ranks):
    data = numbers(rows).repeated_augmentation().batch(2)
    whole = fl.Loader(data, seed=0, threads=0)
    loaders = [fl.Loader(data, seed=0, threads=0, rank=r, world_size=ranks) for r in range(ranks)]
    for _ in range(3):
        parts = [list(loader) for loader in loaders]
        assert {len(part) for part in parts} == {len(loaders[0])}
        real = [batch["__id__"][batch["__valid__"]] for part in parts for batch in part]
        assert sorted(np.concatenate(real)) == sorted(ids(whole))


def test_a_run_resumes_on_other_ranks():
    data = numbers(60).repeated_augmentation().batch(4)
    first = fl.Loader(data, seed=0, threads=0, rank=0, world_size=3)
    next(iter(first))
    rest = []
    for rank in range(2):
        loader = fl.Loader(data, seed=0, threads=0, rank=rank, world_size=2)
        loader.load_state_dict(first.state_dict())
        rest.append(ids(loader))
    assert np.transpose(rest).ravel().tolist() == epoch(data)[12:]
    other = fl.Loader(numbers(60).repeated_augmentation(2).batch(4), seed=0, threads=0)
    with pytest.raises(ValueError, match="order"):
        other.load_state_dict(first.state_dict())


# ---- All together ----


@pytest.mark.parametrize("stop", range(4))
def test_the_recipe_resumes_from_a_pickle_on_other_threads(tmp_path, stop):
    data = runpy.run_path(str(EXAMPLE))["dataset"](write_folder(tmp_path, 32), 4, 32)
    options = {"seed": 0, "rank": 1, "world_size": 2}
    whole = list(fl.Loader(data, threads=0, **options))
    assert (whole[0]["image"].shape, whole[0]["label"].shape) == ((4, 3, 32, 32), (4, 3))
    with fl.Loader(data, threads=1, **options) as first:
        head, state = list(itertools.islice(first, stop)), first.state_dict()
    with fl.Loader(pickle.loads(pickle.dumps(data)), threads=3, **options) as second:
        second.load_state_dict(state)
        assert contents([*head, *second]) == contents(whole)


def test_repeats_of_a_cached_image_have_their_own_draws():
    data = labelled(6).map(ops.resize(20)).cache(store="memory").repeated_augmentation()
    data = data.map(ops.random_resized_crop(8)).batch(6)
    assert len({image.tobytes() for image in first_batch(data)["image"]}) == 6


@pytest.mark.frameworks
def test_the_example_trains(tmp_path, monkeypatch, capsys):
    options = ["--batch-size", "2", "--size", "32", "--steps", "1", "--model", "test_vit"]
    monkeypatch.setattr(sys, "argv", ["timm_recipe.py", str(write_folder(tmp_path, 6)), *options])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert 0 < float(capsys.readouterr().out.removeprefix("step 0: loss ")) < 100


ERASINGS = [ops.random_erasing(mode=mode, max_count=2) for mode in ("pixel", "rand")]
PINNED = {
    "rand": ([ops.timm_augment("rand-m9-mstd0.5-inc1-n4")], "c6ea1fdea635"),
    "weights": ([ops.timm_augment("rand-mstd101-t3aw")], "07c5c96dc8d8"),
    "v0": ([ops.timm_augment("v0"), ops.timm_augment("3a")], "58b4fd3737c9"),
    "augmix": ([ops.timm_augment("augmix"), ops.timm_augment("augmix-b1")], "fcc1dbd108b0"),
    "auto_augment": ([ops.auto_augment("svhn", "random")], "623656140bac"),
    "crop": ([ops.random_resized_crop(16, interpolation="random")], "4bbcd1f91a89"),
    "erasing": ([ops.to_tensor(), *ERASINGS], "3b98226962cd"),
    "mixing": ([], "a1b8615768f5"),
}


@pytest.mark.parametrize("name", PINNED)
def test_draws_never_change_and_need_no_particular_thread(name):
    steps, digest = PINNED[name]
    pixels = (np.arange(20 * 37 * 3) ** 2 % 251).astype(np.uint8).reshape(20, 37, 3)
    data = fl.arrays(image=np.stack([pixels, ~pixels]), label=np.arange(2)).select([0, 1] * 32)
    data = data.map(*steps).batch(4)
    if name == "mixing":
        data = data.map(ops.timm_mixup(0.8, 1, prob=0.9, mode="elem", num_classes=3))
    batches = list(fl.Loader(data, seed=7, threads=0))
    assert contents(batches) == contents(fl.Loader(data, seed=7, threads=3))
    found = hashlib.sha256(b"".join(b[key].tobytes() for b in batches for key in sorted(b)))
    assert found.hexdigest()[:12] == digest


SHARES = fl.arrays(image=np.zeros((2, 3), np.float32), label=np.eye(2)).batch(2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.random_erasing(mode="noise"), "mode must be one of 'const'"),
        (lambda: ops.random_erasing(value=1, mode="pixel"), "leave value out"),
        (lambda: ops.random_erasing(min_count=3, max_count=2), "at least min_count"),
        (lambda: apply(WHITE, ops.random_erasing(mode="rand")), "after normalize"),
        (lambda: ops.timm_mixup(0, 0), "pass prob=0"),
        (lambda: ops.timm_mixup(mode="half"), "mode must be one of"),
        (lambda: ops.timm_mixup(cutmix_minmax=(0.5, 0.5)), "two different numbers"),
        (lambda: ops.mixup(label_smoothing=10), "label_smoothing must be from 0 to 1"),
        (lambda: labelled(2).batch(2).map(ops.timm_mixup()), "pass num_classes"),
        (lambda: labelled(2).batch(2).map(ops.timm_mixup(multi_label=True)), "a 0 or a 1"),
        (lambda: SHARES.map(ops.timm_mixup()), "pass multi_label=True"),
        (lambda: SHARES.map(ops.timm_mixup(1, 1, multi_label=True)), "it takes images"),
        (lambda: numbers(4).repeated_augmentation(0), "num_repeats must be from 1"),
        (lambda: numbers(4).repeated_augmentation(3, 13), "all repeats of all rows make 12"),
        (lambda: numbers(4).repeated_augmentation().shuffle(), "has an order already"),
        (lambda: numbers(4).shuffle(window=2).repeated_augmentation(), "has an order already"),
        (lambda: numbers(4).batch(2).repeated_augmentation(), "before batch"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()
