"""The two wheels, as installed for FEEDLINE_WHEEL_PYTHON. scripts/check-wheel.sh runs these."""

import ctypes
import os
import re
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

import pytest
import zstandard
from PIL import Image
from servers import ROOT, self_signed

PYTHON = Path(os.environ["FEEDLINE_WHEEL_PYTHON"])
(SITE,) = PYTHON.parents[1].glob("lib/*/site-packages")
# glibc and zlib, which every Python needs too.
OF_THE_SYSTEM = re.compile(r"(ld-linux[\w-]*|linux-vdso|lib(c|m|z|dl|rt|pthread|resolv))\.so\.\d+")
FFMPEG = re.compile(r"libav(codec|format|util)\.so\.\d+")
# With SLIM_FFMPEG=OFF, the media wheel leaves FFmpeg to the system.
HAS_FFMPEG = any(SITE.glob("feedline_media.libs/libavcodec*"))
SOUNDS = ["a.aiff", "a.flac", "a.m4a", "a.mp3", "a.ogg", "a.opus"]
VIDEOS = {"h264.mp4": "libx264", "av1.mkv": "libaom-av1"}

USE_EVERY_LIBRARY = """
import feedline as fl
assert fl.__file__.startswith(sys.prefix)
images = fl.image_folder("photos").map(fl.ops.decode_image())
assert [sample["image"][0, 0].tolist() for sample in images] == [[90, 90, 90]] * 3
with fl.Loader(fl.lines("rows.jsonl.zst").batch(2)) as loader:
    assert [batch["x"].tolist() for batch in loader] == [[1, 2]]
assert [sample["image"] for sample in fl.image_folder("s3://bucket")] == [b"signed"]
sounds = fl.files("sounds").map(fl.ops.decode_audio(sample_rate=16000, seconds=0.1, start="center"))
assert [abs(sample["audio"].std() - 0.5**1.5) < 0.03 for sample in sounds] == [True] * 6
videos = fl.files("videos").map(fl.ops.decode_video(frames=2))
assert [abs(sample["video"].mean() - 128) < 2 for sample in videos] == [True] * 2
"""
USE_THE_NEIGHBOURS = f"""
sys.path.append({str(Path(util.find_spec("torch").origin).parents[1])!r})
import hashlib, pyexpat, ssl, torch, PIL.Image
ssl.create_default_context()
assert torch.ones(3).sum() == 3
for name in ("jpg", "png", "webp"):
    assert PIL.Image.open("photos/a/0." + name).getpixel((0, 0)) == (90, 90, 90)

import av, cv2, soundfile
assert next(av.open("videos/h264.mp4").decode(video=0)).width == 64
assert cv2.VideoCapture("videos/h264.mp4").read()[1].shape == (64, 64, 3)
assert soundfile.read("sounds/a.flac")[1] == 48000
if {bool(util.find_spec("torchcodec"))}:  # test-all has it on x86-64
    from torchcodec.decoders import VideoDecoder
    assert VideoDecoder("videos/h264.mp4")[0].shape == (3, 64, 64)
"""
# The worst neighbour: libraries of the same versions, which the dynamic linker looks in first.
LOAD_THE_SYSTEMS_FOR_ALL = """
import ctypes.util
for name in ("avformat", "sndfile", "soxr"):
    ctypes.CDLL(ctypes.util.find_library(name), ctypes.RTLD_GLOBAL)
"""
LISTING = b"""<ListBucketResult><IsTruncated>false</IsTruncated>
<Contents><Key>a/0.jpg</Key><Size>6</Size><ETag>1</ETag></Contents></ListBucketResult>"""


@pytest.fixture
def data(tmp_path, serve, monkeypatch):
    def answer(request):
        is_signed = "Signature=" in request.headers.get("Authorization", "")
        return 200 if is_signed else 403, LISTING if "list-type" in request.path else b"signed"

    monkeypatch.chdir(tmp_path)
    Path("photos/a").mkdir(parents=True)
    for name in ("jpg", "png", "webp"):
        Image.new("RGB", (16, 16), (90, 90, 90)).save(f"photos/a/0.{name}", lossless=True)
    Path("rows.jsonl.zst").write_bytes(zstandard.compress(b'{"x": 1}\n{"x": 2}\n'))
    command = "mkdir sounds videos && ffmpeg -nostdin -v error"
    command += " -f lavfi -i 'aevalsrc=sin(2*PI*440*t)/2:s=48000:d=0.5'"
    command += " -f lavfi -i color=gray:s=64x64:d=0.2"
    command += "".join(f" -map 0 sounds/{name}" for name in SOUNDS)
    command += "".join(f" -map 1 -c:v {codec} videos/{name}" for name, codec in VIDEOS.items())
    subprocess.run(command, shell=True, check=True)
    tls, certificate = self_signed(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer, tls))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


def is_ours(file):
    return file.startswith(f"{SITE}/feedline")


def is_expected_of_the_system(file):
    name = Path(file).name
    return OF_THE_SYSTEM.fullmatch(name) or (not HAS_FFMPEG and FFMPEG.fullmatch(name))


def licences_of(name):
    """The package, and the files that each source package gave it. Each must have its licence."""
    (package,) = metadata.distributions(name=name, path=[str(SITE)])
    summary = package.read_text("licenses/bundled/README.txt")
    sources = dict(re.findall(r"^(\S+)=\S+\n((?:    .*\n)+)", summary, re.MULTILINE))
    files = "".join(sources.values())
    assert all(path.name in files for path in (SITE / f"{name}.libs").iterdir())
    for source in sources:
        assert f"bundled/{source}.txt" in package.metadata.get_all("License-File")
        assert "copyright" in package.read_text(f"licenses/bundled/{source}.txt").lower()
    return package, sources


@pytest.mark.parametrize(
    "parts",
    [
        [USE_EVERY_LIBRARY, USE_THE_NEIGHBOURS],
        [USE_THE_NEIGHBOURS, USE_EVERY_LIBRARY],
        ["\nimport feedline", LOAD_THE_SYSTEMS_FOR_ALL, USE_EVERY_LIBRARY],
    ],
    ids=["first", "last", "global"],
)
def test_they_use_their_own_libraries_beside_other_packages(parts, data, tmp_path):
    """The dynamic linker tells which file each symbol was taken from."""
    traced = os.environ | {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings")}
    subprocess.run([PYTHON, "-I", "-c", "import sys" + "".join(parts)], env=traced, check=True)
    text = "".join(path.read_text() for path in tmp_path.glob("bindings.*"))
    pattern = r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: \w+ symbol `(\w+)'"
    taken, foreign = set(), []
    for user, giver, symbol in re.findall(pattern, text):
        if is_ours(user) and is_ours(giver):
            taken.add(symbol)
        elif is_ours(user):
            name = Path(giver).name
            # Python gives its API. As a program, it may also stand for a function of glibc or zlib.
            is_python = "python" in name and "-linux-" not in name
            if not (is_expected_of_the_system(giver) or is_python):
                foreign.append((user, giver, symbol))
        elif is_ours(giver):
            foreign.append((user, giver, symbol))
    assert foreign == []
    assert taken >= {"jpeg_read_header", "yajl_parse"}
    # With the wheel's own libcurl these are linked statically, so nothing can stand in for them.
    others = {"png_read_info", "WebPDemuxInternal", "SSL_connect", "HMAC", "ZSTD_decompressStream"}
    assert taken & others == (others if any(SITE.glob("feedline.libs/libcurl*")) else set())
    expected = "FLAC__stream_decoder_new mpg123_new sf_open_virtual soxr_process vorbis_synthesis"
    expected += " opus_multistream_decode_float" + " avcodec_send_packet dav1d_open" * HAS_FFMPEG
    assert taken >= {f"feedline_media_{symbol}" for symbol in expected.split()}


def test_they_need_no_other_library():
    files = [*SITE.glob("feedline*/*.so*")]
    listing = subprocess.check_output(["readelf", "--dynamic", *files], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", listing)) - {file.name for file in files}
    assert "libc.so.6" in needed
    assert [name for name in needed if not is_expected_of_the_system(name)] == []


def test_every_library_has_its_licence():
    package, sources = licences_of("feedline")
    assert {"curl", "expat", "libisal", "libwebp", "openssl", "yajl"} <= set(sources)
    assert not {"ffmpeg", "libsndfile", "libsoxr", "mpg123"} & set(sources)
    if "statically" in sources["curl"]:
        assert not {"gnutls28", "krb5", "libidn2", "openldap"} & set(sources)
    assert "END OF TERMS" in package.read_text("licenses/bundled/common-licenses/Apache-2.0")

    package, sources = licences_of("feedline_media")
    expected = {"flac", "libogg", "libsndfile", "libsoxr", "libvorbis", "mpg123", "opus"}
    assert set(sources) == expected | {"dav1d", "ffmpeg"} if HAS_FFMPEG else set(sources) > expected
    assert "END OF TERMS" in package.read_text("licenses/bundled/common-licenses/LGPL-2.1")


@pytest.mark.skipif(not HAS_FFMPEG, reason="the wheel was built with SLIM_FFMPEG=OFF")
def test_its_ffmpeg_is_under_the_lgpl_and_only_decodes():
    library = ctypes.CDLL(SITE / "feedline_media/libfeedline_media.so")

    def call(name, *arguments, gives=ctypes.c_void_p):
        function = library[f"feedline_media_{name}"]
        function.restype = gives
        return function(*arguments)

    def listed(name, *arguments):
        place = ctypes.byref(ctypes.c_void_p())
        return list(map(ctypes.c_void_p, iter(lambda: call(name, place, *arguments), None)))

    assert call("avcodec_license", gives=ctypes.c_char_p) == b"LGPL version 2.1 or later"
    codecs = listed("av_codec_iterate")
    assert codecs and all(call("av_codec_is_decoder", each, gives=ctypes.c_int) for each in codecs)
    assert listed("av_demuxer_iterate") and not listed("av_muxer_iterate")
    assert not listed("avio_enum_protocols", 0)
    assert call("av_get_cpu_flags", gives=ctypes.c_int), "it has no assembly"


def test_a_library_without_a_licence_fails_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "scripts"), *sys.path])
    import add_licences

    (stray := tmp_path / "libstray.so.1").touch()
    with pytest.raises(SystemExit, match="libstray.so.1 belongs to no package"):
        add_licences.copied_sources([Path("libstray-0123abcd.so.1")], [stray], {})
    with pytest.raises(SystemExit, match="stray has no licence"):
        add_licences.licence_texts("stray", add_licences.Source("1", tmp_path / "copyright"))
