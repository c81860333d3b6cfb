"""Which frames decode_video takes."""

import pickle

import numpy as np
import pytest
from video_files import decode, load, remux, rows, write

import feedline as fl
from feedline import ops

pytest.importorskip("feedline_media")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """60 frames in 2 seconds, whose times Matroska has rounded to milliseconds."""
    return write(tmp_path_factory.mktemp("video") / "a.mkv", count=60, rate=30, g=10)


@pytest.fixture(scope="module")
def decoded(video):
    return decode(video)


@pytest.mark.parametrize(
    ("arguments", "indices"),
    [
        ({"frames": 4, "start": "first"}, [0, 1, 2, 3]),
        ({"frames": 4, "stride": 5, "start": "center"}, [22, 27, 32, 37]),
        ({"frames": 5, "start": "uniform"}, [0, 15, 30, 44, 59]),
        ({"frames": 1, "start": "uniform"}, [29]),
        ({"frames": 4, "fps": 10, "start": "first"}, [0, 3, 6, 9]),
        ({"frames": 6, "fps": 12, "start": "first"}, [0, 2, 5, 7, 10, 12]),
        ({"frames": 5, "fps": 60, "start": "first"}, [0, 0, 1, 1, 2]),
        ({"frames": 60, "fps": 30, "if_short": "error"}, list(range(60))),
        ({"frames": 2, "stride": 59, "if_short": "error"}, [0, 59]),
        ({"frames": None, "stride": 25}, [0, 25, 50]),
        ({"frames": None, "fps": 2}, [0, 15, 30, 45]),
        ({"frames": 5, "stride": 25}, [0, 25, 50, 59, 59]),
        ({"frames": 5, "stride": 25, "if_short": "loop"}, [0, 25, 50, 15, 40]),
        ({"frames": 4, "fps": 1}, [0, 30, 59, 59]),
        ({"frames": 4, "fps": 1.2, "if_short": "loop"}, [0, 25, 50, 15]),
        ({"frames": 2, "stride": 3, "clips": 2, "start": "first"}, [[0, 3], [6, 9]]),
        ({"frames": 2, "stride": 3, "clips": 2, "start": "center"}, [[14, 17], [42, 45]]),
        ({"frames": 2, "clips": 2, "start": "uniform"}, [[0, 20], [39, 59]]),
        ({"offsets": [1.5, 0, 0.11, 0.12]}, [45, 0, 3, 4]),
    ],
)
def test_indices(video, decoded, arguments, indices):
    sample = load(video, **arguments)
    assert sample["frame_indices"].tolist() == indices
    assert sample["video"].shape == (*np.shape(indices), 48, 64, 3)
    decoded.check(sample)


@pytest.mark.parametrize("step", [{"stride": 3}, {"fps": 10}])
def test_a_random_clip_starts_wherever_it_fits(video, step):
    data = rows(video, ops.decode_video(frames=18, clips=6, **step), row=range(8))
    indices = next(iter(fl.Loader(data.batch(8), seed=1)))["frame_indices"]
    assert (np.diff(indices) == 3).all()
    assert set(indices[..., 0].ravel()) == set(range(9))


def test_the_draws_never_change(video):
    data = rows(video, ops.decode_video(frames=1, clips=2), row=range(3))
    batch = next(iter(fl.Loader(data.batch(3), seed=7)))
    assert batch["frame_indices"].ravel().tolist() == [12, 54, 30, 49, 24, 28]


@pytest.mark.parametrize(
    "arguments", [{"stride": 4}, {"fps": 7}, {"frames": 61, "start": "uniform"}]
)
def test_a_short_video_can_be_a_bad_sample(video, arguments):
    with pytest.raises(fl.SampleError, match=r"a\.mkv.*60 frames in .* s, which is too short"):
        load(video, if_short="error", **arguments)


def test_a_variable_frame_rate(tmp_path):
    path = write(tmp_path / "a.mp4", times=[3000, 3010, 3020, 3250, 3300, 3700, 3710])
    sample = load(path, frames=None, fps=10, with_times=True)
    assert sample["frame_indices"].tolist() == [0, 2, 2, 4, 4, 4, 4, 5]
    np.testing.assert_allclose(sample["frame_times"], [0, 0.02, 0.02, 0.3, 0.3, 0.3, 0.3, 0.7])


def test_a_rate_counts_from_the_segments_start_and_not_from_its_first_frames(tmp_path, video):
    op = ops.decode_video(frames=None, fps=1, start_field="a", end_field="b")
    screen = write(tmp_path / "a.mkv", times=[0, 40, 11_000, 12_000, 13_000, 13_040])
    assert rows(screen, op, a=[10], b=[13])[0]["frame_indices"].tolist() == [1, 2, 3]
    assert rows(video, op, a=[0.52], b=[1.52])[0]["frame_indices"].tolist() == [15]
    op = ops.decode_video(frames=4, fps=1, if_short="error", start_field="a", end_field="b")
    with pytest.raises(fl.SampleError, match="3 frames in 3 s"):
        rows(screen, op, a=[10], b=[13])[0]


@pytest.mark.parametrize(("suffix", "b_frames"), [(".mp4", 0), (".mkv", 3)])
@pytest.mark.parametrize(("start", "duration"), [(5960, 40), (160, 5840)])
def test_the_last_frame_lasts_as_the_file_says(tmp_path, suffix, b_frames, start, duration):
    def with_duration(packets):
        last = max(packets, key=lambda packet: packet.pts)
        last.duration = round(duration / 1000 / last.time_base)
        return packets

    source = write(tmp_path / f"a{suffix}", times=[0, 40, 80, 120, start], bf=b_frames)
    path = remux(source, tmp_path / f"b{suffix}", with_duration)
    assert len(load(path, frames=None, fps=1)["video"]) == 6


@pytest.mark.parametrize("limit", [{"end_field": [1.0, -1]}, {"duration_field": [0.5, np.nan]}])
def test_segments(video, decoded, limit):
    [(argument, values)] = limit.items()
    op = ops.decode_video(frames=None, start_field="start", **{argument: "limit"})
    data = rows(video, op, start=[0.5, 1.81], limit=values)
    for sample, indices in zip((data[0], data[1]), (range(15, 30), range(54, 60)), strict=True):
        assert sample["frame_indices"].tolist() == list(indices)
        decoded.check(sample)


def test_clips_stay_within_their_segment(video):
    op = ops.decode_video(frames=4, stride=4, clips=30, start_field="start", end_field="end")
    data = rows(video, op, start=[1, 1], end=[1.5, 1.2])
    assert set(data[0]["frame_indices"][:, 0]) == {30, 31, 32}
    assert data[1]["frame_indices"][0].tolist() == [30, 34, 35, 35]


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        (2.01, 2.1, "start is at 2.01 s"),
        (0, 3, "end is at 3 s"),
        (1, 1, "cannot run"),
        (-1, 1, "cannot run"),
    ],
)
def test_a_segment_that_is_not_in_the_video(video, start, end, cause):
    data = rows(video, ops.decode_video(start_field="a", end_field="b"), a=[start], b=[end])
    with pytest.raises(fl.SampleError, match=cause):
        data[0]


def test_offsets_around_a_time_are_padded_at_the_ends(video, decoded):
    op = ops.decode_video(time_field="at", offsets=[-2 / 30, 0, 1 / 30], tolerance=1e-3)
    data = rows(video, op, at=np.float32([0, 1, 2, 58, 59]) / 30)
    batch = next(iter(fl.Loader(data.batch(5))))
    wanted = np.add.outer([0, 1, 2, 58, 59], [-2, 0, 1])
    np.testing.assert_array_equal(batch["frame_indices"], wanted.clip(0, 59))
    np.testing.assert_array_equal(batch["frame_is_pad"], wanted != wanted.clip(0, 59))
    decoded.check(batch)


def test_times_count_from_the_segment(video):
    op = ops.decode_video(time_field="at", offsets=[-0.2, 0, 0.5], start_field="a", end_field="b")
    sample = rows(video, op, at=[0.1], a=[1.0], b=[1.5])[0]
    assert sample["frame_indices"].tolist() == [30, 33, 44]
    assert sample["frame_is_pad"].tolist() == [True, False, True]


def test_a_list_of_times(video, decoded):
    data = rows(video, ops.decode_video(time_field="at"), at=[[1.9, 0.2, 0.2], [0, 1, 2]])
    batch = next(iter(fl.Loader(data.batch(2))))
    assert batch["frame_indices"].tolist() == [[57, 6, 6], [0, 30, 59]]
    decoded.check(batch)


@pytest.mark.parametrize(
    ("time", "cause"),
    [(0.11, "0.01 s away"), (2.5, "outside the video"), (-1, "outside"), (np.nan, "outside")],
)
def test_a_time_with_no_frame(video, time, cause):
    with pytest.raises(fl.SampleError, match=cause):
        rows(video, ops.decode_video(time_field="at", tolerance=0.005), at=[time])[0]


def test_two_cameras(video, decoded):
    left = ops.decode_video(frames=2, into="left", keep=True)
    right = ops.decode_video(offsets=[0], into="right")
    data = fl.files([video]).map(left, right)
    sample = pickle.loads(pickle.dumps(data))[0]
    assert set(sample) == {"__id__", "path", "left", "right", "right_frame_is_pad"} | {
        f"{side}_frame_indices" for side in ("left", "right")
    }
    decoded.check(sample, "left", "left_frame_indices")
    decoded.check(sample, "right", "right_frame_indices")


def test_durations_are_of_the_segment(video):
    op = ops.decode_video(frames=1, start_field="start")
    data = rows(video, op, start=[0, 0.9, 1.1, 1.9]).filter_duration(0.5, 1.5)
    assert [data[i]["start"] for i in range(len(data))] == [0.9, 1.1]
    op = ops.decode_video(frames=1, start_field="start", end_field="end")
    assert len(rows(video, op, start=[0.1], end=[0.4]).filter_duration(0.3, 0.3)) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"stride": 2, "fps": 5}, "stride or fps"),
        ({"start": "uniform", "stride": 2}, "do not apply"),
        ({"offsets": [0], "clips": 2}, "do not apply"),
        ({"offsets": []}, "empty"),
        ({"tolerance": 0.1}, "tolerance needs"),
        ({"frames": None, "clips": 2}, "number of frames"),
        ({"frames": 0}, "at least 1"),
        ({"fps": 0}, "fps"),
        ({"time_field": "nothing"}, "nothing"),
        ({"into": "data", "keep": True}, "another name"),
    ],
)
def test_arguments_that_cannot_work(video, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fl.files([video]).map(ops.decode_video(**arguments))


def test_lerobot_episodes(real_data):
    root = real_data / "video/lerobot_gr00t"
    path = root / "videos/chunk-000/observation.images.ego_view/episode_000004.mp4"
    data = fl.parquet(root / "data/chunk-000/episode_000004.parquet")
    read = ops.read_file("episode_00000{episode_index}.mp4", root=path.parent)
    op = ops.decode_video(time_field="timestamp", offsets=[-0.1, 0])
    data, decoded = data.map(read, op), decode(path)
    for row in (0, 1, 2, 100, len(data) - 1):
        sample, frame = data[row], row + 1  # its times start at 0.05 s
        assert sample["frame_indices"].tolist() == [max(frame - 2, 0), min(frame, len(data) - 1)]
        decoded.check(sample)
