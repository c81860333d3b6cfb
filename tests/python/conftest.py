import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    """Tests use a cache folder of their own, and belong to no launcher."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "FEEDLINE_CACHE_LIMIT"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEEDLINE_TEST_DATA")
    if not folder:
        pytest.skip("FEEDLINE_TEST_DATA does not name a folder of real data")
    return Path(folder)
