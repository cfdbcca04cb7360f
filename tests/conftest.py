import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Sweeping all that the tests import would stall one of them now and then.


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the user's data, default model or keys."""
    for name in list(os.environ):
        if name.startswith(
            (
                "MIDSTREAM_",
                "OPENAI_",
                "ANTHROPIC_",
                "OPENROUTER_",
                "GEMINI_",
                "AZURE_",
                "OLLAMA_",
                "AWS_",
                "GOOGLE_",
            )
        ):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("MIDSTREAM_HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture(autouse=True)
def short_retries(monkeypatch):
    monkeypatch.setattr("midstream.runtime.retry._AFTER_A_FAULT", (0.001,) * 4)
    monkeypatch.setattr("midstream.runtime.retry._WHILE_BUSY", (0.001,) * 7)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    if not Postgres.programs():
        pytest.skip("PostgreSQL is not installed.")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, monkeypatch):
    """Runs a test on each kind of store, which its child processes inherit."""
    if request.param == "postgres":
        monkeypatch.setenv("MIDSTREAM_STORE", request.getfixturevalue("postgres").new_database())
    return request.param
