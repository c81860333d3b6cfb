"""Which certificate authorities are trusted. Each read is made by a process of its own, which may
see an /etc of the test's making. scripts/check-wheel.sh runs these on the wheel too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from servers import self_signed

PYTHON = Path(os.environ.get("FEEDLINE_WHEEL_PYTHON", sys.executable))
UNSHARE = ["unshare", "--map-root-user", "--mount", "--propagation=private"]
READ = """
import subprocess, sys
import feedline as fl
if sys.argv[2]:
    subprocess.run(["mount", "--no-mtab", "--rbind", sys.argv[2], "/etc"], check=True)
try:
    print(fl.open(sys.argv[1]).read().decode())
except OSError as error:
    print(error)
"""
DEBIAN = "ssl/certs/ca-certificates.crt"
BUNDLES = {
    "Debian": DEBIAN,
    "RHEL": "pki/tls/certs/ca-bundle.crt",
    "Fedora": "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "SUSE": "ssl/ca-bundle.pem",
    "Alpine": "ssl/cert.pem",
}


def place(certificate, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(certificate, path)


def hashed_folder(certificate, folder):
    place(certificate, folder / "authority.pem")
    subprocess.run(["openssl", "rehash", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("server"))


@pytest.fixture
def right(identity):
    return identity[1]


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("other"))[1]


@pytest.fixture
def etc(tmp_path):
    """An empty folder, for `read` to show as /etc."""
    (tmp_path / "etc").mkdir()
    trial = [*UNSHARE, "mount", "--no-mtab", "--rbind", tmp_path / "etc", "/etc"]
    if not shutil.which("unshare") or subprocess.run(trial, check=False).returncode:
        pytest.skip("private mount namespaces are not permitted here")
    return tmp_path / "etc"


@pytest.fixture
def read(serve, identity, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    url = serve(lambda _: (200, b"private"), identity[0])
    asked = []

    def read(etc="", python=PYTHON, **variables):
        asked.append(f"{url}/{len(asked)}")  # a new object, which no cache can answer for
        command = [*(UNSHARE if etc else []), python, "-c", READ, asked[-1], etc]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        return subprocess.check_output(command, env=environment, text=True).strip()

    return read


@pytest.mark.parametrize("system", BUNDLES)
def test_the_bundle_of_the_system_is_trusted(read, etc, right, system):
    place(right, etc / BUNDLES[system])
    assert read(etc) == "private"


def test_nothing_else_is_and_the_error_says_what_was(read, etc, wrong):
    assert "by the authorities in /etc/ssl/certs;" in read(etc)
    place(wrong, etc / BUNDLES["SUSE"])
    assert "by the authorities in /etc/ssl/ca-bundle.pem;" in read(etc)


def test_an_empty_bundle_gives_way_to_the_folder(read, etc, right):
    (hashed_folder(right, etc / "ssl/certs") / "ca-certificates.crt").touch()
    assert read(etc) == "private"


def test_an_activated_conda_environment_comes_after_the_system(read, etc, right, wrong, tmp_path):
    place(right, tmp_path / "conda/ssl/cacert.pem")
    assert read(etc, CONDA_PREFIX=tmp_path / "conda") == "private"
    place(wrong, etc / DEBIAN)
    assert "not trusted" in read(etc, CONDA_PREFIX=tmp_path / "conda")


def test_a_conda_environment_need_not_be_activated(read, etc, right, tmp_path):
    venv, conda = PYTHON.parents[1], tmp_path / "conda"
    if not (venv / "pyvenv.cfg").exists():
        pytest.skip("this imitates conda with a copy of a venv")
    place(right, conda / "ssl/cacert.pem")
    shutil.copy(venv / "pyvenv.cfg", conda)
    (conda / "lib").symlink_to(venv / "lib")
    python = place(PYTHON, conda / "bin/python")
    assert read(etc, python, LD_LIBRARY_PATH=Path(sys.base_prefix, "lib")) == "private"


@pytest.mark.parametrize("name", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_variable_takes_the_place_of_the_system(read, etc, right, wrong, name):
    place(right, hashed_folder(right, etc / "ssl/certs") / "ca-certificates.crt")
    assert f"by the authorities in {wrong};" in read(etc, **{name: wrong})


def test_a_folder_is_trusted_beside_the_bundle(read, etc, right, wrong, tmp_path):
    folder = hashed_folder(wrong, tmp_path / "wrong")
    place(right, etc / DEBIAN)
    assert read(etc, SSL_CERT_DIR=folder) == "private"
    place(wrong, etc / DEBIAN)
    assert f"in /etc/{DEBIAN} and {folder};" in read(etc, SSL_CERT_DIR=folder)


def test_the_order_of_the_variables(read, right, wrong, tmp_path):
    folder = hashed_folder(right, tmp_path / "right")
    assert read(SSL_CERT_DIR=folder) == "private"
    assert read(SSL_CERT_DIR=hashed_folder(wrong, tmp_path / "b"), SSL_CERT_FILE=right) == "private"
    assert "not trusted" in read(AWS_CA_BUNDLE=wrong, SSL_CERT_FILE=right, SSL_CERT_DIR=folder)
