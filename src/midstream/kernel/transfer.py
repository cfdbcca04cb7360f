"""The host's side of the values and files that cross to and from a kernel.

What comes from the kernel is untrusted. It is copied out under a cap, and read only as data.
"""

import base64
import io
import os
import re
import stat
import struct
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from midstream.errors import MidstreamError, missing_extra
from midstream.kernel.worker import tables
from midstream.kernel.worker.exact import Packer, Unpacker, Write
from midstream.messages import Image
from midstream.store.variables import Opener
from midstream.util.files import copy_content, opened_folder

FOLDER = ".midstream"
"""In the sandbox's temporary folder."""
_NAME = re.compile(r"[0-9a-f]{32}")
_PNG = b"\x89PNG\r\n\x1a\n"
_MOST_INLINE_BYTES = 64 * 2**20


class Transfer:
    """`temp` is the sandbox's temporary folder, if the host can reach it."""

    def __init__(self, temp: Path | None, max_bytes: int) -> None:
        self._temp, self._max_bytes = temp, max_bytes

    def pack(self, value: Any) -> Any:
        """Raises `MidstreamError` for what cannot cross. Call it on a thread."""
        from pydantic_core import to_jsonable_python

        def as_data(value: Any) -> Any:
            if hasattr(value, "tolist"):
                return value.tolist()
            return to_jsonable_python(value)

        try:
            return Packer(self._store, as_data).pack(value)
        except ImportError:
            raise missing_extra("A table", "data") from None
        except (TypeError, ValueError, OSError) as error:
            raise MidstreamError(f"It cannot be given to the code: {error}") from None

    def unpack(self, packed: Any, form: str = "") -> Any:
        """Each table comes in `form`, or else its own. Raises `MidstreamError`."""
        try:
            return _WaryUnpacker(self, self._max_bytes, form).unpack(packed)
        except MidstreamError:
            raise
        except Exception as error:  # The readers raise all kinds, and the data may be anything.
            raise MidstreamError(f"It cannot be read: {error!r:.300}") from None

    def open(self, name: str) -> BinaryIO:
        """A file that the kernel wrote."""
        descriptor = self._open(name, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            os.close(descriptor)
            raise MidstreamError("The kernel's data is not in a plain file.")
        return open(descriptor, "rb")

    def take(self, at: Mapping[str, str], most: int) -> bytes:
        if "data" in at:
            return base64.b64decode(at["data"])
        try:
            with self.open(at["file"]) as file:
                if (size := os.fstat(file.fileno()).st_size) > most:
                    raise self._too_large()
                return file.read(size)
        finally:
            self.remove(at["file"])

    def supply(self, files: Mapping[str, Opener]) -> None:
        """Copy in the files of saved variables."""
        for name, open_file in files.items() if self._temp else ():
            with suppress(OSError), open_file() as source, self._create(name) as copy:
                copy_content(source, copy)  # Loading reports one that is missing.

    def remove(self, name: str) -> None:
        if self._temp and _NAME.fullmatch(name):
            with suppress(OSError), opened_folder(self._temp, [FOLDER]) as folder:
                os.unlink(name, dir_fd=folder)

    def _store(self, write: Write) -> dict[str, str]:
        if not self._temp:
            write(buffer := io.BytesIO())
            if buffer.tell() > min(self._max_bytes, _MOST_INLINE_BYTES):
                raise MidstreamError("Only 64 MB can cross to this kind of kernel. Use a file.")
            return {"data": base64.b64encode(buffer.getvalue()).decode()}
        with self._create(name := os.urandom(16).hex()) as file:
            write(file)
            if file.tell() > self._max_bytes:
                self.remove(name)
                raise self._too_large()
        return {"file": name}

    def _create(self, name: str) -> BinaryIO:
        return open(self._open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb")

    def _open(self, name: str, flags: int) -> int:
        if not (self._temp and _NAME.fullmatch(name)):
            raise MidstreamError("The kernel named no file of its own.")
        with opened_folder(self._temp, [FOLDER], create=True) as folder:
            return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)

    def _too_large(self) -> MidstreamError:
        return MidstreamError(
            f"It is over Limits.table_mb, {self._max_bytes >> 20:,} MB. Use less."
        )


class _WaryUnpacker(Unpacker):
    """A few bytes can claim to be far more, so each reader checks that first."""

    def __init__(self, transfer: Transfer, max_bytes: int, form: str) -> None:
        super().__init__(self._fetch)
        self._transfer, self._room, self._most, self._form = transfer, max_bytes, max_bytes, form

    def _fetch(self, at: Mapping[str, str]) -> bytes:
        data = self._transfer.take(at, self._room)
        self._room -= len(data)
        return data

    def table(self, data: Any, packed: dict[str, Any]) -> Any:
        if not find_spec("pyarrow"):
            raise missing_extra("A table", "data")
        arrow = import_module("pyarrow")
        if any(_is_compressed(each) for each in arrow.ipc.MessageReader.open_stream(data)):
            raise ValueError("compressed")
        table = arrow.ipc.open_stream(data).read_all()
        if re.search("run_end_encoded|list_view|union", str(table.schema.types)):
            raise ValueError("a column's type can stand for far more than its size")
        if sum(_cells(chunk) for column in table.columns for chunk in column.chunks) > self._most:
            raise ValueError("too many cells")
        table.validate(full=True)
        form = self._form or packed["form"]
        if form not in tables.FORMS:
            raise ValueError(form)
        return tables.from_arrow(table, form)

    def array(self, data: Any, packed: dict[str, Any]) -> Any:
        numpy, file = import_module("numpy"), io.BytesIO(data)
        version = numpy.lib.format.read_magic(file)
        read_header = getattr(numpy.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        shape, is_fortran, dtype = read_header(file)
        flat = numpy.frombuffer(data, dtype, offset=file.tell())
        return flat.reshape(shape, order="F" if is_fortran else "C").copy(order="K")

    def image(self, data: Any, packed: dict[str, Any]) -> Any:
        width, height = struct.unpack(">II", data[16:24])
        if 4 * width * height > self._most:
            raise ValueError("too many pixels")
        return super().image(data, packed) if find_spec("PIL") else self.figure(data, packed)

    def figure(self, data: Any, packed: dict[str, Any]) -> Any:
        if not data.startswith(_PNG):
            raise ValueError("no PNG")
        return Image("image/png", base64.b64encode(data).decode())


def _cells(array: Any) -> int:
    """A column of nulls takes no bytes, however long it is, nor does a list of them."""
    inner = [array.values] if hasattr(array, "values") else []
    inner += (
        [array.field(at) for at in range(array.type.num_fields)] if hasattr(array, "field") else []
    )
    return len(array) + sum(map(_cells, inner))


def _is_compressed(message: Any) -> bool:
    """pyarrow does not say, so this reads the header's FlatBuffer, as Message.fbs lays it out."""
    data = message.metadata.to_pybytes()

    def field(table: int, number: int) -> int:
        """Where the table in that field starts, or 0."""
        layout = table - struct.unpack_from("<i", data, table)[0]
        if 4 + 2 * number >= struct.unpack_from("<H", data, layout)[0]:
            return 0
        at = struct.unpack_from("<H", data, layout + 4 + 2 * number)[0]
        return at and int(table + at + struct.unpack_from("<I", data, table + at)[0])

    header = field(struct.unpack_from("<I", data)[0], 2)
    batch = {"record batch": header, "dictionary": header and field(header, 1)}.get(message.type)
    return bool(batch and field(batch, 3))
