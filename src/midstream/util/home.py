"""Where Midstream keeps its own data."""

import os
from pathlib import Path


def home() -> Path:
    """The folder that `MIDSTREAM_HOME` names, or the platform's. It may not exist yet."""
    if named := os.environ.get("MIDSTREAM_HOME"):
        return Path(named).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("midstream", appauthor=False)
