"""timm's policies and torchvision's AutoAugment: the bytes of each change, and its chance."""

import importlib
import itertools
import platform
import random
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from augmented import apply, assert_drawn_from, assert_same_distribution, draws, photo
from frameworks import optional
from PIL import Image
from pipelines import noise
from scipy import stats

import feedline as fl
from feedline import ops

v1 = optional("torchvision.transforms")

FILL = (124, 116, 104)
NAMES = [
    *("AutoContrast", "Equalize", "Invert", "Rotate", "ShearX", "ShearY", "SolarizeAdd"),
    *("TranslateX", "TranslateY", "TranslateXRel", "TranslateYRel", "PosterizeOriginal"),
    *("Desaturate", "GaussianBlur"),
    *(
        name + rule
        for name in ("Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness")
        for rule in ("", "Increasing")
    ),
]


@pytest.fixture
def timm():
    """Its module of policies, with the generators that it draws from seeded."""
    if platform.machine() != "x86_64":
        pytest.skip("here compilers fuse some of Pillow's multiplications and additions")
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    yield importlib.import_module("timm.data.auto_augment")
    random.setstate(states[0])
    np.random.set_state(states[1])


def timms_policy(config, interpolation="random", size=224):
    """As create_transform() makes it."""
    factory = importlib.import_module("timm.data.transforms_factory")
    stages = factory.transforms_imagenet_train(
        size, auto_augment=config, interpolation=interpolation, separate=True
    )
    return stages[1].transforms[0]


def results(timm, change, image):
    """What one of timm's AugmentOps gives when it applies, for each sign and interpolation."""
    filters = np.atleast_1d(change.kwargs["resample"]).tolist()
    if not change.name.startswith(("Rotate", "Shear", "Translate")):
        filters = filters[:1]
    for sign, resample in itertools.product((1, -1), filters):
        fixed = {"prob": 1, "kwargs": change.kwargs | {"resample": resample}}
        negate = mock.patch.object(timm, "_randomly_negate", lambda value, sign=sign: sign * value)
        with negate, mock.patch.dict(vars(change), fixed):
            yield change(image)


def chances_after(changes, pixels, results_of):
    """Every result of (change, probability) pairs in turn, with its own probability."""
    chances = {pixels.tobytes(): 1}
    for change, probability in changes:
        before, chances = chances, Counter()
        for key, chance in before.items():
            image = Image.fromarray(np.frombuffer(key, np.uint8).reshape(pixels.shape))
            chances[key] += chance * (1 - probability)
            found = list(results_of(change, image))
            for result in found:
                chances[result.tobytes()] += chance * probability / len(found)
    return chances


def mixture(weighted_sequences, pixels, results_of):
    chances = Counter()
    for weight, changes in weighted_sequences:
        for key, chance in chances_after(changes, pixels, results_of).items():
            chances[key] += weight * chance
    return +chances


def assert_timms_bytes(timm, name, magnitude, pixels, interpolation):
    fill = FILL if pixels.ndim == 3 else FILL[:1]
    hparams = {"img_mean": fill, "magnitude_max": 30}
    hparams["translate_const"] = int(min(pixels.shape[:2]) * 0.45)
    if interpolation != "random":
        hparams["interpolation"] = Image.Resampling[interpolation.upper()]
    change = timm.AugmentOp(name, 1, magnitude, hparams)
    expected = {image.tobytes() for image in results(timm, change, Image.fromarray(pixels))}
    op = ops.timm_augment(f"rand-m{magnitude}-n1-p1-mmax30", interpolation, fill, transforms=[name])
    assert {image.tobytes() for image in draws(pixels, 32, op)} == expected


@pytest.mark.frameworks
@pytest.mark.parametrize("name", NAMES)
def test_each_change_gives_timms_bytes(timm, name):
    pictures = [photo(37, 53), noise(20, 301) // 128 * 255, noise(31, 31)[..., 0], noise(1, 1)]
    for number, magnitude in enumerate([*range(11), 15, 30]):
        assert_timms_bytes(timm, name, magnitude, pictures[0], "random")
        assert_timms_bytes(timm, name, magnitude, pictures[1 + number % 3], "random")
    assert_timms_bytes(timm, name, 7, pictures[0], "nearest")


@pytest.mark.frameworks
def test_each_change_gives_timms_bytes_on_photos(timm, real_data):
    folder = real_data / "imagenet"
    photos = fl.image_folder(folder).map(ops.decode_image(), ops.resize((224, 224)))
    for row, name in enumerate(NAMES):
        assert_timms_bytes(timm, name, 9, photos[row]["image"], "random")


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-inc1",
        "rand-n1",
        "rand-m15-n1-inc0-p0.9",
        "rand-p1-mmax20-m15-n1-inc1",
        "rand-m7-t3a-n3",
        "rand-m4-t3aw-n1",
        "rand-tweights-p1",
        "rand-n0",
    ],
)
def test_rand_augment_gives_timms_results_as_often(timm, config):
    pixels, policy = photo(22, 25), timms_policy(config, "bicubic")
    weights, sequences = policy.choice_weights, []
    for picks in itertools.product(range(len(policy.ops)), repeat=policy.num_layers):
        chance = len(policy.ops) ** -len(picks)
        if weights is not None:  # without replacement
            left = 1 - np.cumsum([0, *weights[list(picks)]])[:-1]
            chance = np.prod(weights[list(picks)] / left) * (len(set(picks)) == len(picks))
        sequences.append((chance, [(policy.ops[i], policy.ops[i].prob) for i in picks]))
    chances = mixture(sequences, pixels, lambda change, image: results(timm, change, image))
    assert_drawn_from(draws(pixels, 6000, ops.timm_augment(config, "bicubic")), chances)


@pytest.mark.frameworks
@pytest.mark.parametrize("config", ["original", "originalr", "v0", "v0r"])
def test_auto_augment_gives_timms_results_as_often(timm, config):
    pixels, policy = photo(22, 25), timms_policy(config).policy
    sequences = [(1 / len(policy), [(change, change.prob) for change in pair]) for pair in policy]
    chances = mixture(sequences, pixels, lambda change, image: results(timm, change, image))
    assert_drawn_from(draws(pixels, 8000, ops.timm_augment(config)), chances)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["imagenet", "cifar10", "svhn"])
def test_auto_augment_gives_torchvisions_results_as_often(name):
    pixels, policy = photo(22, 25), v1.AutoAugment(v1.AutoAugmentPolicy(name), fill=[9, 99, 199])
    space = policy._augmentation_space(10, pixels.shape[:2])

    def results_of(change, image):
        magnitudes, is_signed = space[change[0]]
        amount = 0 if change[2] is None else float(magnitudes[change[2]])
        for each in (amount, -amount) if is_signed else (amount,):
            yield v1.autoaugment._apply_op(
                image, change[0], each, policy.interpolation, policy.fill
            )

    sequences = [(1 / 25, [(change, change[1]) for change in pair]) for pair in policy.policies]
    ours = draws(pixels, 8000, ops.auto_augment(policy.policy, fill=policy.fill))
    assert_drawn_from(ours, mixture(sequences, pixels, results_of))


def traits(image):
    levels = np.asarray(image, float)
    roughness = np.abs(np.diff(levels, axis=0)).mean()
    return levels.mean(), levels.std(), roughness, levels[0, 0, 0], levels[9, 9, 1]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "3a",
        "original-mstd3",
        "augmix-m5-w4-d2",
        "augmix-b1-a0.5",
        "augmix-m9-mstd1-w1",
    ],
)
def test_policies_with_endless_results_are_distributed_as_timms(timm, config):
    pixels, policy = photo(22, 25), timms_policy(config)
    theirs = [traits(policy(Image.fromarray(pixels))) for _ in range(1500)]
    assert_same_distribution([*map(traits, draws(pixels, 1500, ops.timm_augment(config)))], theirs)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("rand-m9-mstd0.5", "Brightness"),
        ("rand-m2-mstd4-mmax7", "BrightnessIncreasing"),
        ("rand-m15-mstd101", "Brightness"),
        ("rand-m3-mstd0.5", "GaussianBlurRand"),
    ],
)
def test_magnitudes_vary_as_timms(timm, config, name):
    pixels, config = photo(22, 25), config + "-n1-p1"
    policy = timm.rand_augment_transform(config, {"img_mean": FILL}, [name])
    theirs = [traits(policy(Image.fromarray(pixels))) for _ in range(1000)]
    ours = draws(pixels, 1000, ops.timm_augment(config, transforms=[name]))
    assert_same_distribution([*map(traits, ours)], theirs)


@pytest.mark.parametrize("config", ["augmix-d1-w2-a1000000000", "augmix-d1-w2-a1000000000-b1"])
def test_augmix_blends_its_chains_with_the_image(config):
    """Every share is a half, to within 0.0001. One blend rounds down, and three lose more."""
    images = draws(np.uint8([[[0, 40, 240]]]), 20, ops.timm_augment(config, transforms=["Invert"]))
    assert set(images.ravel()) <= {126, 127}


def test_weighted_transforms_are_never_chosen_twice():
    weights = {"Invert": 9, "Equalize": 1, "Rotate": 0}
    images = draws(np.uint8([[[5, 5, 5]]]), 400, ops.timm_augment("rand-p1", transforms=weights))
    assert (images == 250).all()
    once = draws(np.uint8([[[5, 5, 5]]]), 2000, ops.timm_augment("rand-p1-n1", transforms=weights))
    assert stats.binomtest(int((once[:, 0, 0, 0] == 250).sum()), 2000, 0.9).pvalue > 0.001


@pytest.mark.parametrize(
    "make",
    [
        lambda name: ops.random_resized_crop(16, (1, 1), (1, 1), name),
        lambda name: ops.random_rotation((20, 20), name),
        lambda name: ops.random_affine((20, 20), interpolation=name),
    ],
)
def test_random_interpolation_is_bilinear_or_bicubic(make):
    pixels = noise(21, 21)
    chances = {apply(pixels, make(name)).tobytes(): 0.5 for name in ("bilinear", "bicubic")}
    assert len(chances) == 2
    assert_drawn_from(draws(pixels, 500, make("random")), chances)


def test_random_interpolation_leaves_the_crops_as_they_are():
    pixels = noise(40, 50)
    chosen, bilinear, bicubic = (
        draws(pixels, 30, ops.random_resized_crop(16, interpolation=name))
        for name in ("random", "bilinear", "bicubic")
    )
    assert ((chosen == bilinear).all((1, 2, 3)) | (chosen == bicubic).all((1, 2, 3))).all()


def test_a_mask_moves_with_its_image():
    mask = np.zeros((40, 48), np.uint8)
    mask[12:25, 15:30] = 1
    data = fl.arrays(image=np.dstack([mask * 200] * 3)[None], mask=mask[None, None]).select(
        [0] * 40
    )
    data = data.map(ops.annotate(masks="mask"))
    names = ["Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateY"]
    op = ops.timm_augment("rand-m6-p1-n3", "nearest", 0, transforms=names)
    batch = fl.Loader(data.map(op).batch(40), seed=0, threads=0).peek()
    assert np.array_equal(batch["image"][..., 0], np.asarray(batch["mask"])[:, 0] * 200)
    assert len({image.tobytes() for image in batch["image"]}) > 30
    with pytest.raises(ValueError, match="would no longer match"):
        data.map(ops.timm_augment("augmix"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", "must start with 'rand'"),
        ("rand_m9", "'-' between its parts"),
        ("randaug-m9", "must start with 'rand'"),
        ("imagenet", "'original'"),
        ("rand-m9-std0.5", "the config 'rand-m9-std0.5': 'std0.5' is unknown; RandAugment has m,"),
        ("rand-w0", "'w0' is unknown.*tweights"),
        ("rand-inc", "inc takes a whole number from 0 to 1, not ''"),
        ("rand-mstdinf", "a number above 100"),
        ("rand-mstd0,5", "mstd takes a number"),
        ("rand-m9.5", "m takes a whole number"),
        ("rand-m-9", "m takes a whole number"),
        ("rand-p2", "p takes a number from 0 to 1, not '2'"),
        ("rand-m9-m7", "'m' twice"),
        ("rand-t3b", "none of 't3a'"),
        ("rand-t3aw-n15", "14 at most"),
        ("v0-m9", "AutoAugment has only mstd"),
        ("augmix-w0", "w takes a whole number from 1"),
        ("augmix-n2", "AugMix has m, w"),
    ],
)
def test_a_bad_string_is_refused(config, words):
    with pytest.raises(ValueError, match=words):
        ops.timm_augment(config)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ops.timm_augment("rand", transforms=["Cutout"]), "'Cutout', which is none of Aut"),
        (lambda: ops.timm_augment("rand", transforms=[]), "no change to choose"),
        (lambda: ops.timm_augment("rand", transforms={"Invert": -1}), "weights must be"),
        (lambda: ops.timm_augment("v0", transforms=["Invert"]), "leave transforms out"),
        (lambda: ops.timm_augment("augmix", transforms={"Invert": 1}), "no weights"),
        (lambda: ops.timm_augment("rand", "lanczos"), "'bicubic', 'random', not"),
        (lambda: ops.resize(8, "random"), "interpolation must be one of"),
        (lambda: ops.auto_augment("v0"), "policy must be one of 'imagenet'"),
        (lambda: apply(noise(4, 4)[..., 0], ops.timm_augment("v0")), "fill has 3 numbers"),
        (lambda: apply(noise(4, 4, channels=4), ops.timm_augment("v0")), "1 or 3 channels"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_rand_augment_points_a_string_to_timm_augment():
    with pytest.raises(TypeError, match=r"use ops.timm_augment\('rand-m9'\)"):
        ops.rand_augment("rand-m9")


@pytest.mark.parametrize("warps", [1, 3])
@pytest.mark.parametrize(
    "names", [["Rotate"], ["ShearX", "ShearY"], ["TranslateXRel", "TranslateYRel", "Rotate"]]
)
def test_a_box_holds_its_warped_object(names, warps):
    image = np.zeros((1, 90, 120, 3), np.uint8)
    image[0, 25:55, 30:70] = 255
    data = fl.arrays(image=image, boxes=np.float32([[[30, 25, 70, 55]]])).select([0] * 100)
    warp = ops.timm_augment(f"rand-m9-mstd3-p1-n{warps}", transforms=names, fill=0)
    for sample in fl.Loader(data.map(ops.annotate(boxes="boxes"), warp), seed=0):
        rows, columns = np.nonzero(sample["image"][..., 0] > 127)
        if not len(rows):
            continue
        shown = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        margins = (shown - sample["boxes"][0]) * [1, 1, -1, -1]
        assert margins.min() > -1
        is_whole = (shown[:2] > 0).all() and (shown[2:] < [120, 90]).all()
        # A second warp takes the corners of the first one's box, as torchvision's does.
        assert margins.max() < 2 or warps > 1 or not is_whole
