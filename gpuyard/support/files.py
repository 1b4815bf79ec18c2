"""Read the files that users name, up to a size limit."""

from pathlib import Path
from typing import BinaryIO

import webencodings

from gpuyard.errors import InputError

MAX_BYTES = 10 * 2**20


def read_limited(file: BinaryIO, name: str, limit: int = MAX_BYTES) -> bytes:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{name}: larger than the limit of {limit // 2**20} MiB.")
    return data


def read_bytes(path: Path, name: str) -> bytes:
    """Error messages refer to the file as `name`, and never show `path`."""
    try:
        with path.open("rb") as file:
            return read_limited(file, name)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{name}: cannot be read: no file can have that name.") from None


def read_text(path: Path, name: str) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    try:
        return webencodings.decode(read_bytes(path, name), "utf-8", "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: not UTF-8 text. Save the file as UTF-8.") from None
