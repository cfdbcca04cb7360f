"""The kernel's `-c` argument: read the other modules from stdin, and start the supervisor."""

from __future__ import annotations

import sys

# A workspace file such as json.py must not replace a module that the kernel needs.
sys.path[:] = [entry for entry in sys.path if entry]


class Sources:
    """Imports the modules that the host sent, each when it is first needed."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.texts = texts

    def find_spec(self, name: str, *_: object) -> object:
        from importlib.machinery import ModuleSpec

        if name not in self.texts:
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: type[object]) -> None:
        name = module.__name__
        exec(compile(self.texts[name], f"<kernel {name}>", "exec"), vars(module))  # type: ignore[arg-type]


if __name__ == "__main__":
    import json

    setup = json.loads(sys.stdin.buffer.readline())
    sys.meta_path.append(Sources(setup.pop("sources")))  # type: ignore[arg-type]
    __import__("midstream_worker.supervisor").supervisor.main(**setup)
