"""Image operations on clips: each frame gets what it would get as an image, with one draw."""

import pickle

import numpy as np
import pytest

import feedline as fl
from feedline import ops

CLIPS = np.random.default_rng(0).integers(0, 256, (6, 3, 30, 40, 3), np.uint8)
NORMALIZE = ops.normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
RECIPES = {
    "training": [ops.random_resized_crop(16), ops.random_horizontal_flip(), NORMALIZE],
    "validation": [ops.resize(20), ops.center_crop(24), ops.to_tensor()],
    "colours": [ops.color_jitter(0.4, 0.4, 0.4, 0.1), ops.random_grayscale(0.5)],
    "policy": [ops.rand_augment(), NORMALIZE, ops.random_erasing(0.8)],
    "choice": [ops.random_apply([ops.gaussian_blur(3), ops.random_rotation(30)])],
}


def load(data, **options):
    return next(iter(fl.Loader(data.batch(len(data)), seed=3, **options)))


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_each_frame_equals_that_image_under_the_same_draws(recipe):
    frames = [load(fl.arrays(image=CLIPS[:, i].copy()).map(*recipe))["image"] for i in range(3)]
    data = fl.arrays(video=CLIPS).map(*recipe)
    for threads in (0, 3):
        assert np.array_equal(load(data, threads=threads)["video"], np.stack(frames, axis=1))
    assert np.array_equal(load(pickle.loads(pickle.dumps(data)))["video"], np.stack(frames, axis=1))


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("mix", [ops.mixup, ops.cutmix])
def test_clips_mix_frame_by_frame(mix, layout):
    def mixed(**pixels):
        data = fl.arrays(**pixels, label=np.arange(6)).map(ops.to_tensor(layout=layout))
        return next(iter(fl.Loader(data.batch(6).map(mix(num_classes=6)), seed=2)))

    found, frames = mixed(video=CLIPS), [mixed(image=CLIPS[:, i].copy()) for i in range(3)]
    assert np.array_equal(found["video"], np.stack([each["image"] for each in frames], axis=1))
    assert np.array_equal(found["label"], frames[0]["label"]) and found["label"].max() < 1


def test_a_clip_from_a_function_is_named_with_field():
    def steps(**field):
        return ops.random_resized_crop(16, **field), ops.to_tensor(**field)

    data = fl.arrays(video=CLIPS)
    found = load(data.map(lambda sample: sample, *steps(field="video")))["video"]
    assert np.array_equal(found, load(data.map(*steps()))["video"])


def test_each_of_several_clips_has_its_own_draws():
    same = np.broadcast_to(CLIPS[:, None, :1], (6, 4, 2, 30, 40, 3)).copy()
    found = load(fl.arrays(video=same).map(ops.random_crop(8)))["video"]
    assert found.shape == (6, 4, 2, 8, 8, 3)
    assert np.array_equal(found[:, :, 0], found[:, :, 1])
    assert all(len({clip.tobytes() for clip in sample}) > 1 for sample in found)


def test_an_image_beside_a_clip_keeps_the_default_field():
    data = fl.arrays(image=CLIPS[:, 0, :20, :20].copy(), video=CLIPS).map(ops.to_tensor())
    batch = load(data)
    assert batch["image"].dtype == np.float32 and np.array_equal(batch["video"], CLIPS)


def test_two_clips_need_a_field_and_may_share_draws():
    data = fl.arrays(left=CLIPS, right=CLIPS)
    with pytest.raises(ValueError, match="no field 'image'"):
        data.map(ops.random_crop(8))
    batch = load(data.map(ops.together([ops.random_crop(8)], fields=["left", "right"])))
    assert batch["left"].shape == (6, 3, 8, 8, 3) and np.array_equal(batch["left"], batch["right"])


def test_what_cannot_follow_the_frames_is_refused():
    with pytest.raises(ValueError, match="channels, 4 at most, come last"):
        fl.arrays(video=CLIPS.transpose(0, 1, 4, 2, 3).copy()).map(ops.resize(8))
    with pytest.raises(ValueError, match="'video' has several clips"):
        fl.arrays(video=CLIPS[None]).map(ops.random_crop(8), ops.record_crop())
    with pytest.raises(fl.SampleError, match="'video' has no frames"):
        load(
            fl.arrays(x=np.arange(2)).map(
                lambda _: {"video": CLIPS[0, :0]}, ops.resize(8, field="video")
            )
        )


def test_the_crop_of_a_clip_is_recorded():
    batch = load(fl.arrays(video=CLIPS).map(ops.random_crop(8), ops.record_crop()))
    for clip, found, (top, left) in zip(CLIPS, batch["video"], batch["crop_top_left"], strict=True):
        assert np.array_equal(found, clip[:, top : top + 8, left : left + 8])


def test_show_gives_each_clip_a_row():
    long = np.arange(2 * 15, dtype=np.uint8).reshape(2, 15, 1, 1, 1) * np.ones((6, 6, 3), np.uint8)
    grid = fl.show(load(fl.arrays(video=long).map(ops.to_tensor())))
    assert np.array_equal(grid[::8, ::8, 0], [range(0, 15, 2), range(15, 30, 2)])
