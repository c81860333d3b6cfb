"""Past each limit of docs/reference/limits.md, the refusal names it and the file, and is cheap."""

import contextlib
import gzip
import itertools
import json
import os
import re
import resource
import socket
import struct
import tarfile
import threading
import traceback

import numpy as np
import psutil
import pytest
import zstandard
from pipelines import encoded, noise, png_chunk
from record_files import example, framed, record_header, write_lmdb
from tars import tar_bytes
from token_files import index_bytes, word_tokenizer

import feedline as fl
from feedline import ops

MIB, GIB = 1 << 20, 1 << 30
PIXELS, SIDE = "178956970", 13378

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def assert_refused(action, *words, memory_bytes=64 * MIB, cpu_seconds=2):
    """Runs `action` in a child, to which the kernel gives only so much more memory and CPU time."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            stacks = 4 * max(resource.getrlimit(resource.RLIMIT_STACK)[0], 8 * MIB)
            cap = psutil.Process().memory_info().data + stacks + memory_bytes
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
            action()
        except (ValueError, OSError, fl.SampleError) as error:
            os.write(writer, f"refused: {error}".encode())
        except BaseException:
            os.write(writer, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        message = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "it ran out of CPU time, or crashed"
    assert message.startswith("refused: "), message or "it was accepted"
    for each in words:
        assert re.search(each, message), message


@pytest.fixture
def write(tmp_path):
    """Writes a file, which zeros that take no room may lengthen to `size_bytes`."""

    def write(name, content, size_bytes=0):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        os.truncate(path, max(size_bytes, len(content)))
        return path

    yield write
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        path.unlink()  # which frees the page cache too


def first(data):
    return fl.Loader(data, threads=0).peek()


# ---- Images -------------------------------------------------------------------------------------


def jpeg_of_size(side, **options):
    data = encoded(noise(8, 8), **options)
    at = re.search(b"\xff[\xc0\xc2]", data).start() + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


def huge_images():
    png, webp, gif, bmp = (
        encoded(noise(8, 8), kind, lossless=True) for kind in ("PNG", "WEBP", "GIF", "BMP")
    )
    return {
        "jpg": jpeg_of_size(SIDE),
        "progressive.jpg": jpeg_of_size(65535, progressive=True),
        "png": png[:8] + png_chunk(b"IHDR", struct.pack(">II", 1 << 30, 1) + png[24:29]) + png[33:],
        "webp": webp[:21] + struct.pack("<I", SIDE << 14 | SIDE) + webp[25:],
        "gif": gif[:6] + struct.pack("<HH", SIDE, SIDE) + gif[10:],
        "bmp": bmp[:18] + struct.pack("<ii", SIDE, SIDE) + bmp[26:],
    }


def decoding(path):
    return lambda: fl.image_folder(path.parents[1]).map(ops.decode_image())[0]


@pytest.mark.parametrize("kind", huge_images())
def test_pixels(write, kind):
    assert_refused(decoding(write(f"a/huge.{kind}", huge_images()[kind])), "huge", PIXELS)


def test_scans_are_counted_before_any_is_decoded(write):
    data = jpeg_of_size(SIDE - 1, progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    path = write("a/scans.jpg", data[:-2] + last_scan * 500 + data[-2:])
    assert_refused(decoding(path), "scans.jpg", "500 scans")


def test_the_size_of_a_file(write):
    assert_refused(decoding(write("a/big.jpg", b"", 2 * GIB + 1)), "big.jpg", str(2 * GIB))


# ---- Shards -------------------------------------------------------------------------------------


def header(name, size_bytes, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size_bytes, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def zstd_of(start, size_bytes):
    """`start` and then at least so many zeros, in a few kilobytes."""
    zeros = zstandard.compress(bytes(8 * MIB))
    return zstandard.compress(start) + zeros * (size_bytes // (8 * MIB) + 1)


CLAIMS = {
    "member": (fl.webdataset, header("0.bin", 1001 * MIB), str(1000 * MIB)),
    "long name": (fl.webdataset, header("x", GIB, tarfile.GNUTYPE_LONGNAME), f"{MIB} bytes"),
    "pax header": (fl.webdataset, header("x", GIB, tarfile.XHDTYPE), f"{MIB} bytes"),
    "many headers": (fl.webdataset, header("x", 0, tarfile.XHDTYPE) * 17, "16 extended"),
    "name": (fl.webdataset, header("n" * 4092 + ".bin", 0), "4095 bytes"),
    "record": (fl.tfrecord, record_header(1001 * MIB), str(1000 * MIB - 16)),
}


@pytest.mark.parametrize("form", ["table", "stream", "compressed"])
@pytest.mark.parametrize("claim", CLAIMS)
def test_a_size_is_judged_before_its_bytes_are_read(write, claim, form):
    source, start, limit = CLAIMS[claim]
    content = (zstd_of(start, 2 * GIB), 0) if form == "compressed" else (start, 2 * GIB)
    path = write("shard", *content)
    assert_refused(lambda: source(path, stream=form != "table"), "/shard: ", limit)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_what_a_stream_passes_over(write, is_compressed):
    start = header("README", 2 * GIB)
    path = write("a.tar", *((zstd_of(start, 3 * GIB), 0) if is_compressed else (start, 3 * GIB)))
    assert_refused(lambda: fl.webdataset(path, stream=True), "a.tar: ", str(GIB))


def test_the_fields_of_a_record(write):
    names = [f"f{i}" for i in range(4097)]
    tar = write("a.tar", tar_bytes((f"0.{name}", b"") for name in names))
    records = write("a.tfrecord", framed(example(**{name: [1] for name in names})))
    lines = write("a.jsonl", json.dumps(dict.fromkeys(names, 1)).encode())
    for source, path in [(fl.webdataset, tar), (fl.tfrecord, records), (fl.lines, lines)]:
        assert_refused(lambda: source(path), path.name, "4096")  # noqa: B023


def test_the_number_of_shards(tmp_path):
    assert_refused(lambda: fl.webdataset(f"{tmp_path}/s-{{0..9999999999}}.tar"), str(1 << 20))


def test_a_value_in_lmdb(tmp_path):
    size = 5000
    path = write_lmdb(tmp_path, {b"key": bytes(size)}) / "data.mdb"
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(struct.pack("<IHH", size, 1, 3) + b"key"), 3 * GIB)
    for meta in re.finditer(struct.pack("<I", 0xBEEFC0DE), bytes(data)):
        struct.pack_into("<Q", data, meta.start() + 120, 1 << 20)  # the last page
    path.write_bytes(data)
    os.truncate(path, 4 * GIB)
    assert_refused(lambda: fl.lmdb(path)[0], "data.mdb", str(2 * GIB))


# ---- Decompression ------------------------------------------------------------------------------


def test_a_compressed_member(write):
    path = write("a.tar", tar_bytes([("0.bin.gz", gzip.compress(bytes(8 * MIB)) * 512)]))
    cost = {"memory_bytes": 800 * MIB, "cpu_seconds": 20}
    assert_refused(lambda: fl.webdataset(path), "a.tar: 0.bin.gz", str(512 * MIB), **cost)


def test_a_zstd_window(write):
    path = write("a.txt.zst", b"\x28\xb5\x2f\xfd\0" + bytes([32 - 10 << 3]) + b"\x09\0\0a")
    assert_refused(lambda: fl.lines(path), "a.txt.zst", f"window.*{2 * GIB}")


# ---- Lines --------------------------------------------------------------------------------------


def test_a_line_of_a_plain_file_is_not_held(write):
    path = write("a.txt", b"first\nsecond", 100 * GIB)
    assert_refused(lambda: fl.lines(path), "a.txt: line 2", str(1000 * MIB), cpu_seconds=20)


def test_a_compressed_line(write):
    path = write("a.txt.zst", zstd_of(b"first", 100 * GIB))
    cost = {"memory_bytes": 1536 * MIB, "cpu_seconds": 30}
    assert_refused(lambda: fl.lines(path), "a.txt.zst: line 1", str(1000 * MIB), **cost)


def test_a_line_to_tokenize(write):
    path, tokenizer = write("a.txt", b"the cat\nsat", 100 * GIB), word_tokenizer()
    words = "a.txt.*line 2", str(256 * MIB)
    assert_refused(lambda: fl.lines(path, tokenizer=tokenizer), *words, cpu_seconds=10)


ROWS = b"path,label\n" + b"a.jpg,1\n" * 700_000


@pytest.mark.parametrize(
    ("start", "size_bytes", "words"),
    [
        (ROWS[:19] + b"a" * MIB + b",1\n", 0, f"line 3: .*{MIB} bytes"),
        (ROWS[:19] + b"a,1" + b",1" * 4095, 0, "line 3: .*4096 columns"),
        (ROWS[:19] + b"a" * 4092 + b".jpg,1", 0, "line 3: .*4095 bytes"),
        (b"[1, 2]," * MIB, 100 * GIB, f"{MIB} bytes"),
        ("path,label\n".encode("utf-16"), 100 * GIB, f"{MIB} bytes"),
        (tar_bytes([("0.jpg", b"")]), 100 * GIB, "holds tar data; use fl.webdataset"),
        (b"PAR1\x15", 100 * GIB, "holds Parquet data; use fl.parquet"),
        (ROWS, 24 * MIB, "line 700002: there is a zero byte"),
    ],
    ids=range(8),
)
def test_a_manifest_is_refused_before_all_of_it_is_read(write, start, size_bytes, words):
    path = write("list.csv", start, size_bytes)
    assert_refused(lambda: fl.manifest(path), "list.csv", words)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_manifest_may_have_any_size(write, encoding):
    rows = "path,label,note\n" + f"a.jpg,1,{'n' * 100_000}\n" * 40
    padding = (8 * MIB - len(rows.encode(encoding))) // (1 if encoding == "utf-8" else 2)
    path = write("list.csv", (rows + "\n" * (padding - 9) + "b.jpg,2,n").encode(encoding))
    assert (path.stat().st_size, len(fl.manifest(path))) == (8 * MIB, 41)


# ---- JSON ---------------------------------------------------------------------------------------


def json_readers(write, text):
    yield "a.jsonl", lambda: fl.lines(write("a.jsonl", text))[0]
    yield "a.tar", lambda: fl.webdataset(write("a.tar", tar_bytes([("0.json", text)])))[0]
    yield "a.json", lambda: fl.coco(".", write("a.json", text))


@pytest.mark.parametrize(
    ("value", "words"),
    [(b"[" * MIB, "200 deep"), (b"[" * 200 + b"]" * 200, "200 deep"), (b"7" * 4301, "4300 digits")],
    ids=range(3),
)
def test_json_that_python_could_not_take(write, value, words):
    for name, read in json_readers(write, b'{"a": %s}' % value):
        assert_refused(read, name, words)


def test_json_at_its_limits(write):
    text = b'{"a": %s, "b": [-%s, 0.%s]}' % (b"[" * 199 + b"]" * 199, b"7" * 4300, b"7" * 9000)
    (_, line), (_, member), _ = json_readers(write, text)
    assert {key: line()[key] for key in "ab"} == member()["json"] == json.loads(text)


def test_the_keys_of_a_line(write):
    path = write("a.jsonl.zst", zstandard.compress(b"{" + b'"":0,' * (4 * MIB) + b'"a":0}'))
    words = "a.jsonl.zst", f"{1 << 20} keys"
    assert_refused(
        lambda: first(fl.lines(path, fields={"a": "int64"})), *words, memory_bytes=256 * MIB
    )


def coco_text(image=None, segmentation=((0, 0, 5, 0, 0, 5),)):
    images = [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9} | (image or {})]
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "segmentation": segmentation}
    content = {"images": images, "annotations": [box | {"id": i} for i in range(20)]}
    return json.dumps(content | {"categories": [{"id": 1, "name": "a"}]}).encode()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (coco_text({"width": SIDE, "height": SIDE}), f"image 1: .*{PIXELS}"),
        (coco_text({"file_name": "n" * 4097}), "image 1: .*4096"),
        (coco_text(segmentation={"size": [SIDE] * 2, "counts": [SIDE**2]}), f"tion 0: .*{PIXELS}"),
        (coco_text({"width": SIDE - 1, "height": SIDE - 1}), "20 masks.*2 GiB"),
    ],
    ids=range(4),
)
def test_coco(write, text, words):
    path = write("a.json", text)
    write("a.jpg", b"")
    assert_refused(lambda: fl.coco(path.parent, path, masks=True)[0], "a.json", words)


def test_a_value_in_coco(write):
    path = write("a.json", b'{"info": "'.ljust(72 * MIB, b"a"), 100 * GIB)
    cost = {"memory_bytes": 320 * MIB, "cpu_seconds": 20}
    assert_refused(lambda: fl.coco(path.parent, path), "a.json", str(64 * MIB), **cost)


# ---- Arrays and tokens --------------------------------------------------------------------------


def test_dimensions(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros([1] * 9))
    assert_refused(lambda: fl.arrays(x=tmp_path / "a.npy"), "a.npy", "8 dimensions")


def test_a_document(write):
    write("a.idx", index_bytes([(1 << 28) + 1], "u1"))
    path = write("a.bin", b"\7", (1 << 28) + 1)
    assert_refused(lambda: fl.tokens(path)[0], "a.bin", str(1 << 28))
    assert fl.tokens(path, max_length=2)[0]["input_ids"].tolist() == [7, 0]
    assert len(fl.tokens(path).pack(1 << 20)) == 257


def test_a_count_in_an_index_is_not_believed(write):
    count = struct.pack("<Q", 1 << 40)
    write("a.idx", index_bytes([1])[:18] + count + index_bytes([1])[26:])
    tokens = write("a.bin", bytes(2))
    assert_refused(lambda: fl.tokens(tokens), "a.idx", "do not fit")
    tar = write("a.tar", tar_bytes([("0.bin", b"")]))
    start = b"FEEDLIDX" + struct.pack("<Q32s", 1, b"webdataset")
    index = write("a.index", start + count, 100 * GIB)
    assert_refused(lambda: fl.webdataset(tar, index=index), "a.index", "damaged")


def test_a_state():
    loader = fl.Loader(fl.arrays(x=[1]), threads=0)
    state = loader.state_dict() | {"epoch": 1 << 41}
    assert_refused(lambda: loader.load_state_dict(state), f"'epoch' cannot be {1 << 41}")


# ---- Servers ------------------------------------------------------------------------------------


@contextlib.contextmanager
def endless_server(start, filler):
    """Answers each request with `start`, and then `filler` until the client hangs up."""

    def answer(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, contextlib.suppress(OSError):
                    client.recv(65536)
                    for part in itertools.chain([start], itertools.repeat(filler * 1000)):
                        client.sendall(part)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer, args=(listener,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"


def sized(body):
    return OK + b"Content-Length: %d\r\n\r\n" % len(body) + body


@pytest.mark.parametrize(
    ("start", "filler", "words"),
    [
        (OK + b"\r\n<ListBucketResult>", b"<Contents/>" * 99, f"reply .* {64 * MIB} bytes"),
        (OK, b"X-More: " + b"a" * 99 + b"\r\n", "headers .* 262144 bytes"),
        (sized(b"<ListBucketResult>" + b"<a>" * MIB), b" ", "no valid listing"),
        (
            sized(b'<!DOCTYPE a [<!ENTITY a "&a;&a;">]><ListBucketResult/>'),
            b" ",
            "no valid listing",
        ),
        (b"HTTP/1.1 403 No\r\n\r\n", b"<Error>", "denied"),
    ],
    ids=range(5),
)
def test_a_listing(monkeypatch, start, filler, words):
    with endless_server(start, filler) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
        cost = {"memory_bytes": 128 * MIB, "cpu_seconds": 5}
        assert_refused(lambda: fl.image_folder("s3://bucket/a"), "s3://bucket/a", words, **cost)


def test_a_remote_object(write):
    with endless_server(
        OK + b'ETag: "1"\r\nContent-Length: %d\r\n\r\n' % (3 * GIB), b"a" * 99
    ) as url:
        path = write("list.txt", b"big.jpg 0\n")
        assert_refused(lambda: fl.manifest(path, root=url)[0], "big.jpg", str(2 * GIB))
