import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the user's data, default model or keys."""
    for name in list(os.environ):
        if name.startswith(
            ("MIDSTREAM_", "OPENAI_", "ANTHROPIC_", "OPENROUTER_", "GEMINI_", "AZURE_", "OLLAMA_")
        ):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("MIDSTREAM_HOME", str(home))
    return home
