"""A wrong root is one line that says what to correct. A few missing files are only that."""

import coco_files
import pytest
from pipelines import encoded, noise

import feedline as fl
from feedline import ops

ROWS = 300
JPEG = encoded(noise(8, 8))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("roots")
    for name in ("set/images", "far/empty"):
        (root / name).mkdir(parents=True)
    for row in range(ROWS):
        (root / f"set/images/{row}.jpg").write_bytes(JPEG)
    rows = [f"{row}.jpg,gone/{row}.png\n" for row in range(ROWS)]
    (root / "set/all.csv").write_text("".join(["path,segments\n", *rows]))
    (root / "set/most.csv").write_text("".join(["path,segments\n", "x.jpg,x.png\n" * 2, *rows]))
    return root


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def manifest(name="all", **options):
    return fl.manifest(f"set/{name}.csv", label=None, **options)


def failure(data, **options):
    with pytest.raises(fl.SampleError) as caught:
        list(fl.Loader(data.batch(4), **options))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_the_first_batch_says_what_to_correct(folder, on_error, caplog):
    said = failure(manifest(root="far/empty"), on_error=on_error)
    assert f"({folder}/far/empty/" in said
    assert said.endswith("files that were tried exists, so correct the root= of manifest")
    assert not caplog.records


def test_the_right_root_is_named_if_it_is_near(folder):
    remedy = f"correct the root= of manifest: they are in '{folder}/set/images'"
    with pytest.raises(FileNotFoundError, match=f"there is no {folder}/set/0.jpg; .*{remedy}$"):
        manifest(root="set")
    assert failure(manifest()).endswith(remedy)
    with pytest.raises(fl.SampleError, match=remedy):
        manifest()[7]


def test_a_program_that_reads_no_file_needs_none():
    assert manifest().keep("segments")[3]["segments"] == "gone/3.png"
    assert len(manifest(root="far/empty")) == ROWS


def test_a_few_missing_files_are_not_blamed_on_the_root(caplog):
    data = manifest("most", root="set/images")
    assert failure(data).endswith("No such file or directory")
    assert len(list(fl.Loader(data, on_error="replace"))) == ROWS + 2
    assert "x.jpg" in caplog.text
    assert "correct" not in caplog.text


def test_masks_that_are_all_missing(folder):
    said = failure(manifest(root="set/images", mask="segments"))
    assert f"{folder}/set/images/gone/0.png" in said
    assert "correct the root= of manifest" in said
    # They are not read here, and so are not to blame.
    data = manifest("most", root="set/images", mask="segments").keep("image").select([0])
    assert "x.jpg" in failure(data)


def test_coco(tmp_path):
    (tmp_path / "train2017").mkdir()
    images, file = coco_files.write(tmp_path / "train2017", coco_files.document([(8, 8)] * 3))
    said = failure(fl.coco(tmp_path, file))
    assert said.endswith(f"correct the images= of coco: they are in '{images}'")


def test_yolo(tmp_path):
    (tmp_path / "train.txt").write_text("./images/1.jpg\n./images/2.jpg\n")
    with pytest.raises(
        FileNotFoundError, match=f"{tmp_path}/.*1.jpg.*correct the paths in .*train"
    ):
        fl.yolo(tmp_path / "train.txt")
    (tmp_path / "data.yaml").write_text("path: /elsewhere\ntrain: images\nnames: [a]\n")
    with pytest.raises(ValueError, match=r"there is no /elsewhere/images.*correct its path"):
        fl.yolo(tmp_path)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"path": "{.name}", "root": "nowhere"}, "is no folder, so correct the root= of read_file"),
        ({"path": "{.name}", "root": "far/empty"}, "exists, so correct the root= of read_file"),
        ({"suffix": ".txt"}, "correct the path, suffix= or replace= of read_file"),
    ],
)
def test_read_file(options, remedy):
    assert failure(manifest(root="set/images").map(ops.read_file(**options))).endswith(remedy)


def test_read_file_is_not_blamed_for_a_few_files_or_for_its_source():
    read = ops.read_file("{.name}", root="set/images")
    assert "correct" not in failure(manifest("most", root="set/images").map(read))
    assert failure(manifest(root="far/empty").map(read)).endswith("the root= of manifest")


def test_a_remote_root_costs_nothing_to_open_and_a_few_requests_to_blame(serve):
    asked = []
    url = serve(lambda request: (asked.append(request.path), (404, b""))[1])
    data = manifest(root=f"{url}/wrong")
    assert asked == []
    for row in range(3):
        with pytest.raises(fl.SampleError, match=f"{url}/wrong/{row}.jpg.*correct the root="):
            data[row]
    assert len(asked) <= 3 + 2 * 3  # the samples, and a HEAD and a GET for each of three rows


def test_a_server_that_fails_is_not_taken_for_a_wrong_root(serve):
    url = serve(lambda request: (404 if request.path.endswith("/0.jpg") else 403, b""))
    with pytest.raises(fl.SampleError) as caught:
        manifest(root=url)[0]
    assert "correct the root" not in str(caught.value)


def test_check_lists_one_file_and_does_not_advise_to_skip():
    report = fl.check(manifest(root="far/empty"))
    assert len(report.unreadable) == 1
    [finding] = report.findings
    assert finding.advice.endswith("correct the root= of manifest.")
    assert "on_error" not in str(report)
    assert len(fl.check(manifest("most", root="set/images")).unreadable) == 2
