"""The one function of the xxhash package that the tests use, over the bundle's libxxhash.

The package itself is compiled for one version of Python, so a bundle cannot include it.
"""

import ctypes

_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
_xxh3.restype, _xxh3.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t)


def xxh3_64_hexdigest(data: bytes | str) -> str:
    raw = data.encode() if isinstance(data, str) else data
    return f"{_xxh3(raw, len(raw)):016x}"
