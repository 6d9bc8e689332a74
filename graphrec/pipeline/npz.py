"""Read an untrusted NPZ archive. Every declared size is validated before memory is allocated for it."""

import io
import math
import zipfile
from typing import IO, Any

import numpy as np

from graphrec.errors import InputError

MAX_EXPANSION_RATIO = 10  # `Model.save` does not compress; `numpy.savez_compressed` shrinks a model about 3-fold
MIN_SIZE_LIMIT = 16 << 20  # bytes; an archive may expand to this size at any ratio
_BOUNDED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile does not bound the others' output


def read_arrays(file: IO[bytes], name: str) -> dict[str, Any]:
    """Return the numeric arrays in the seekable `file`, by name. `name` identifies `file` in an error message."""
    file_size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        expanded_size = sum(member.file_size for member in members)
        if expanded_size > max(MIN_SIZE_LIMIT, MAX_EXPANSION_RATIO * file_size):
            raise InputError(
                f"{name} expands from {file_size:,} to {expanded_size:,} bytes, over the limit of "
                f"{MAX_EXPANSION_RATIO} times its size. Load the uncompressed file that `Model.save` writes."
            )
        return {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in members}


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.compress_type not in _BOUNDED_COMPRESSIONS:
        raise ValueError(f"{member.filename} has the unsupported compression method {member.compress_type}")
    with archive.open(member) as stream:
        if (version := np.lib.format.read_magic(stream)) != (1, 0):  # later versions allow a 4 GB header
            raise ValueError(f"{member.filename} has the unsupported NPY version {version}")
        try:
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        except Exception as error:  # numpy parses the header as Python source, and propagates any parser error
            raise ValueError(f"{member.filename} has an invalid NPY header") from error
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} does not contain a numeric array of shape {shape}")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
