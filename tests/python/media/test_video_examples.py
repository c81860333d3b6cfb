import json
import runpy
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import video_files

import feedline as fl

EXAMPLES = Path(__file__).parents[3] / "examples"


def write_flat(path, colors, rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate, {"crf": "10"}, width=32, height=32)
        for color in colors:
            file.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), color, np.uint8)))
            )
        file.mux(stream.encode())


def test_each_row_of_a_robot_dataset_gets_its_own_frames(tmp_path):
    def level(camera, episode, frame):
        return 10 + 100 * (camera == "wrist") + 40 * episode + 5 * frame

    cameras = {name: {"dtype": "video"} for name in ("top", "wrist")}
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text(json.dumps({"fps": 30, "features": cameras}))
    for episode in range(3):
        chunk, name = f"chunk-{episode // 2:03}", f"episode_{episode:06}"
        vectors = [[episode, frame] for frame in range(8)]
        times = np.arange(8, dtype=np.float32) / 30
        columns = {"observation.state": vectors, "action": vectors, "timestamp": times}
        (tmp_path / "data" / chunk).mkdir(parents=True, exist_ok=True)
        table = pa.table(columns | {"episode_index": [episode] * 8})
        pq.write_table(table, tmp_path / "data" / chunk / f"{name}.parquet")
        for camera in cameras:
            levels = [level(camera, episode, frame) for frame in range(8)]
            write_flat(tmp_path / "videos" / chunk / camera / f"{name}.mp4", levels, 30)

    data = runpy.run_path(str(EXAMPLES / "lerobot.py"))["dataset"](tmp_path, size=16)
    [batch] = fl.Loader(data)
    episode, frame = batch["action"].T
    assert len({*zip(episode, frame, strict=True)}) == 24
    for camera in cameras:
        wanted = [level(camera, episode, np.maximum(frame - back, 0)) for back in (1, 0)]
        assert np.allclose(255 * batch[camera].mean(axis=(2, 3, 4)).T, wanted, atol=2)
        assert np.array_equal(batch[f"{camera}_frame_is_pad"][:, 0], frame == 0)


def test_the_real_episodes_match_a_sequential_decode(real_data):
    root, camera = real_data / "video/lerobot_gr00t", "observation.images.ego_view"
    rows = fl.parquet(root / "data/chunk-000/episode_000004.parquet")
    path = root / "videos/chunk-000" / camera / "episode_000004.mp4"
    decoded = video_files.decode(path)
    data = rows.map(
        fl.ops.read_file("episode_{episode_index:06d}.mp4", root=path.parent),
        fl.ops.decode_video(time_field="timestamp", tolerance=0.051),
    )
    for sample in (data[0], data[100], data[len(data) - 1]):
        assert sample["frame_indices"] == np.abs(decoded.times - sample["timestamp"]).argmin()
        decoded.check(sample)


@pytest.mark.frameworks
def test_the_classifier_learns(tmp_path):
    for part in ("train", "val"):
        for name, color in {"red": (200, 40, 40), "blue": (40, 40, 200)}.items():
            for number in range(2):
                write_flat(tmp_path / part / name / f"{number}.mp4", [color] * (60 + number), 25)
    main = runpy.run_path(str(EXAMPLES / "video_classifier.py"))["main"]
    assert main(tmp_path / "train", tmp_path / "val", epochs=10, size=16) == 1
