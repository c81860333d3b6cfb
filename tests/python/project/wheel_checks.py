"""The wheel, as installed for FEEDLINE_WHEEL_PYTHON. scripts/check-wheel.sh runs these."""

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

USE_EVERY_LIBRARY = """
import feedline as fl
assert fl.__file__.startswith(sys.prefix)
images = fl.image_folder("photos").map(fl.ops.decode_image())
assert [sample["image"][0, 0].tolist() for sample in images] == [[90, 90, 90]] * 3
with fl.Loader(fl.lines("rows.jsonl.zst").batch(2)) as loader:
    assert [batch["x"].tolist() for batch in loader] == [[1, 2]]
assert [sample["image"] for sample in fl.image_folder("s3://bucket")] == [b"signed"]
"""
USE_THE_NEIGHBOURS = f"""
sys.path.append({str(Path(util.find_spec("torch").origin).parents[1])!r})
import hashlib, pyexpat, ssl, torch, PIL.Image
ssl.create_default_context()
assert torch.ones(3).sum() == 3
for name in ("jpg", "png", "webp"):
    assert PIL.Image.open("photos/a/0." + name).getpixel((0, 0)) == (90, 90, 90)
"""
LISTING = b"""<ListBucketResult><IsTruncated>false</IsTruncated>
<Contents><Key>a/0.jpg</Key><Size>6</Size><ETag>1</ETag></Contents></ListBucketResult>"""


@pytest.fixture(autouse=True)
def data(tmp_path, serve, monkeypatch):
    def answer(request):
        is_signed = "Signature=" in request.headers.get("Authorization", "")
        return 200 if is_signed else 403, LISTING if "list-type" in request.path else b"signed"

    monkeypatch.chdir(tmp_path)
    Path("photos/a").mkdir(parents=True)
    for name in ("jpg", "png", "webp"):
        Image.new("RGB", (16, 16), (90, 90, 90)).save(f"photos/a/0.{name}", lossless=True)
    Path("rows.jsonl.zst").write_bytes(zstandard.compress(b'{"x": 1}\n{"x": 2}\n'))
    tls, certificate = self_signed(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer, tls))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


def is_ours(file):
    return file.startswith((f"{SITE}/feedline/", f"{SITE}/feedline.libs/"))


@pytest.mark.parametrize(
    "parts",
    [[USE_EVERY_LIBRARY, USE_THE_NEIGHBOURS], [USE_THE_NEIGHBOURS, USE_EVERY_LIBRARY]],
    ids=["first", "last"],
)
def test_it_uses_its_own_libraries_beside_pytorch_pillow_and_ssl(parts, tmp_path):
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
            if not (OF_THE_SYSTEM.fullmatch(name) or is_python):
                foreign.append((user, giver, symbol))
        elif is_ours(giver):
            foreign.append((user, giver, symbol))
    assert foreign == []
    expected = "jpeg_read_header png_read_info WebPDemuxInternal SSL_connect HMAC yajl_parse"
    assert taken >= {*expected.split(), "ZSTD_decompressStream"}


def test_it_needs_no_other_library():
    listing = subprocess.check_output(["ldd", SITE / "feedline/_core.abi3.so"], text=True)
    files = re.findall(r"(\S+) \(0x", listing)
    assert "not found" not in listing
    assert [f for f in files if not (is_ours(f) or OF_THE_SYSTEM.fullmatch(Path(f).name))] == []


def test_every_library_has_its_licence():
    (package,) = metadata.distributions(name="feedline", path=[str(SITE)])
    summary = package.read_text("licenses/bundled/README.txt")
    sources = dict(re.findall(r"^(\S+)=\S+\n((?:    .*\n)+)", summary, re.MULTILINE))
    files = "".join(sources.values())
    assert all(path.name in files for path in (SITE / "feedline.libs").iterdir())
    assert {"curl", "expat", "libisal", "libwebp", "openssl", "yajl"} <= set(sources)
    if "statically" in sources["curl"]:
        assert not {"gnutls28", "krb5", "libidn2", "openldap"} & set(sources)
    for name in sources:
        assert f"bundled/{name}.txt" in package.metadata.get_all("License-File")
        assert "copyright" in package.read_text(f"licenses/bundled/{name}.txt").lower()
    assert "END OF TERMS" in package.read_text("licenses/bundled/common-licenses/Apache-2.0")


def test_a_library_without_a_licence_fails_the_build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "scripts"), *sys.path])
    import add_licences

    (stray := tmp_path / "libstray.so.1").touch()
    with pytest.raises(SystemExit, match="libstray.so.1 belongs to no package"):
        add_licences.copied_sources([Path("libstray-0123abcd.so.1")], [stray])
    with pytest.raises(SystemExit, match="stray has no licence"):
        add_licences.licence_texts("stray", add_licences.Source("1", tmp_path / "copyright"))
