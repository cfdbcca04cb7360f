"""The kernel's `-c` argument: read the other modules from stdin, and start the supervisor."""

import marshal
import sys

# A workspace file such as json.py must not replace a module that the kernel needs.
sys.path[:] = [entry for entry in sys.path if entry]


class Sources:
    """Imports the modules that the host sent, each when it is first needed."""

    def __init__(self, texts: dict[str, str], compiled: dict[str, str]) -> None:
        self.texts, self.compiled = texts, compiled

    def find_spec(self, name: str, *_: object) -> object:
        if name not in self.texts:
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"]
        if name in self.compiled:
            code = marshal.loads(bytes.fromhex(self.compiled[name]))
        else:
            code = compile(self.texts[name], f"<{name}>", "exec")
        exec(code, vars(module))


if __name__ == "__main__":
    import json
    import os
    from importlib.machinery import ModuleSpec

    setup = json.loads(sys.stdin.buffer.readline())
    compiled = setup.pop("compiled").get(sys.version, {})
    sys.meta_path.append(Sources(setup.pop("sources"), compiled))  # type: ignore[arg-type]
    vars(__import__("midstream_worker"))["TRANSFER"] = setup.pop("transfer", "")
    if setting := os.environ.pop("MIDSTREAM_NETWORK", ""):
        __import__("midstream_worker.network", fromlist=["hand_over"]).hand_over(setting)
    __import__(f"midstream_worker.{setup.pop('main')}", fromlist=["main"]).main(**setup)
