import contextlib
import gc
import importlib.util
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import hub_server
import pytest
import servers
from hypothesis import HealthCheck, settings

SETTINGS = [
    "FEEDLINE_CACHE_LIMIT",
    "FEEDLINE_CACHE_TIERS",
    "FEEDLINE_CHECK_RANKS",
    "FEEDLINE_DEFER",
    "FEEDLINE_LISTING_SECONDS",
    "FEEDLINE_RESEED",
    "FEEDLINE_RETRY_SECONDS",
    "FEEDLINE_STALL_SECONDS",
]
RANKS = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK"]
LAUNCHER_PREFIXES = ("HOROVOD_", "MPI_", "MV2_", "OMPI_", "PMI_", "SLURM_")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Importing albumentations would otherwise ask the internet for its newest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ.update(servers.NO_METADATA)
# Idle threads of PyTorch and NumPy would spin, on cores that other tests need.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")
# The programs that tests start import the support modules too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent / "support")])
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps what the test files import out of all garbage collections, here and in forks."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(700)  # in place of sitecustomize.py's
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    """Tests use a cache folder of their own, belong to no launcher, and know no cloud account."""
    servers.isolate(os.environ)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in list(os.environ):
            if name in SETTINGS or name in RANKS or name.startswith(LAUNCHER_PREFIXES):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEEDLINE_TEST_DATA")
    if not folder:
        pytest.skip("FEEDLINE_TEST_DATA does not name a folder of real data")
    return Path(folder)


@pytest.fixture
def forking(monkeypatch):
    """For tests that give workers a closure, or count children. Python 3.14 no longer forks."""
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none=False: "fork")


@pytest.fixture(scope="module")
def one_torch_thread():
    """As in a worker. More would cost more than they save on small tensors."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not servers.MINIO:
        pytest.skip(servers.NO_MINIO)
    with servers.Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def proxy_program(tmp_path_factory):
    return servers.build_proxy(tmp_path_factory.mktemp("proxy"))


@pytest.fixture
def bucket(minio, monkeypatch):
    """A new, empty bucket, to which the environment leads."""
    for name, value in servers.environment_for(minio.url).items():
        monkeypatch.setenv(name, value)
    return minio.make_bucket()


@pytest.fixture
def proxy(bucket, proxy_program, tmp_path_factory, monkeypatch):
    """A new proxy in front of `bucket`, to which the environment leads instead."""
    log = tmp_path_factory.mktemp("proxy") / "log"
    with servers.Proxy(proxy_program, bucket.server.port, log) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.fixture(scope="module")
def ray_folder():
    """Readies the environment for a Ray. pytest's own folders are too deep for its sockets."""
    folder = tempfile.mkdtemp(prefix="ray")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())  # or Ray writes one under $HOME
        patch.delenv("RAY_ADDRESS", raising=False)
        # A stray call after a shutdown would start a Ray that is not kept to loopback.
        patch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
        if importlib.util.find_spec("ray"):
            patch.setattr("ray._private.auto_init_hook.enable_auto_connect", False)
        yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server whose `answer(request)` gives a status and a body, and returns its URL."""
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    with contextlib.ExitStack() as stack:

        def start(answer, tls=None):
            server = stack.enter_context(servers.WebServer(("127.0.0.1", 0), servers.Handler))
            server.answer = answer
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hugging Face Hub with no repositories, to which the environment leads."""
    with hub_server.Hub() as server:
        yield server.use(monkeypatch, tmp_path)
