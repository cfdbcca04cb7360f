import pytest

from tests.support.loopback import Loopback


@pytest.fixture
def server():
    with Loopback() as server:
        yield server


@pytest.fixture
async def connect(server, monkeypatch):
    """Makes models that talk to `server`, and closes them."""
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-test-key")
    models = []

    def connect(*arguments, **settings):
        models.append(server.model(*arguments, **settings))
        return models[-1]

    yield connect
    for model in models:
        await model.aclose()
