"""What a taught model's folder says of itself. See docs/toolken.md."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from midstream.models.loading import MANIFEST
from midstream.models.protocol import ModelError
from midstream.util.files import write_file

T = TypeVar("T")

VERSION = 1
ROWS = "toolkens.safetensors"
WEIGHTS = "model"
_SAMPLES, _SAMPLE_BYTES = 256, 2**14


@dataclass(frozen=True)
class Base:
    name: str
    """A Hugging Face name, or a folder."""
    fingerprint: str

    def require(self, found: "Base", folder: Path) -> None:
        if found.fingerprint != self.fingerprint:
            raise ModelError(
                f"{folder} was trained on {self.name}, and the files of {found.name} differ from "
                "those that it had then. Use the same model, or train into a new folder."
            )


@dataclass(frozen=True)
class TaughtTool:
    name: str
    parameters: tuple[str, ...]
    """In the order in which the model writes them."""
    built_in: bool = False
    prompt: str = ""
    """A toolken's examples, for tool mode."""
    bias: float = 0
    """Added to a toolken's logit."""


@dataclass(frozen=True)
class Manifest:
    method: Literal["toolken", "toolformer"]
    base: Base
    tools: tuple[TaughtTool, ...]
    prompt: str = ""
    """The examples that stand before each question."""

    @staticmethod
    def read(folder: Path) -> "Manifest":
        return read_versioned(folder / MANIFEST, Manifest)

    def write(self, folder: Path) -> None:
        write_versioned(folder / MANIFEST, self)


def read_versioned(path: Path, kind: type[T]) -> T:
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != VERSION:
            raise ModelError(
                f"{path} has version {data['version']!r}, and this Midstream reads {VERSION}. "
                "Upgrade it."
            )
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as error:
        raise ModelError(f"{path} is damaged: {first_fault(error)}.") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"Cannot read {path}: {error!r}.") from None


def write_versioned(path: Path, value: Any) -> None:
    text = json.dumps({"version": VERSION, **asdict(value)}, indent=2)
    write_file(path.parent, path.name, f"{text}\n".encode())


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")


def fingerprint(folder: Path) -> str:
    """A hash of the tokenizer and of samples of the weights, which is quick at any size."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("model*.safetensors"), *folder.glob("tokenizer.json")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
