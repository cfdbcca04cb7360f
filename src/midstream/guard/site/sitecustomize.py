"""Put on the PYTHONPATH of a Python program that the host starts, to guard its imports too."""

import os
import sys


def _guard() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    # What this program starts in its turn is its own business, such as the workspace's tests.
    periods = os.environ.pop("MIDSTREAM_GUARD", "{}")
    others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each != here]
    os.environ["PYTHONPATH"] = os.pathsep.join(others)
    sys.path[:] = [each for each in sys.path if each != here]

    import json
    from importlib.machinery import SourceFileLoader

    guard = type(sys)("midstream_guard")
    source = os.path.join(os.path.dirname(here), "imports.py")
    SourceFileLoader(guard.__name__, source).exec_module(guard)
    for folder, times in json.loads(periods).items():
        for period in times:
            guard.add_period(folder, period)

    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The interpreter may have one of its own.
    except ImportError:
        sys.modules["sitecustomize"] = ours


_guard()
