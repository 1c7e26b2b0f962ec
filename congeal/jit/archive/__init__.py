"""The saved file: programs, tensors and a manifest in one safetensors file (docs/format.md)."""

from congeal.jit.archive.container import (
    FORMAT_VERSION,
    Archive,
    LoadError,
    read_archive,
    write_archive,
)
from congeal.jit.archive.messages import (
    decode_constant,
    decode_error_type,
    decode_failure,
    decode_template,
    encode_constant,
    encode_error_type,
    encode_failure,
    encode_template,
)

__all__ = [
    "FORMAT_VERSION",
    "Archive",
    "LoadError",
    "decode_constant",
    "decode_error_type",
    "decode_failure",
    "decode_template",
    "encode_constant",
    "encode_error_type",
    "encode_failure",
    "encode_template",
    "read_archive",
    "write_archive",
]
