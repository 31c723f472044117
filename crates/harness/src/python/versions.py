"""Prints the versions of this interpreter and of the GPU frameworks that it has."""

import json
import sys
from importlib import metadata

NAMES = ("numpy", "torch", "triton", "jax", "jaxlib", "numba")
STARTS = ("cupy", "nvidia-cuda-runtime")

found = {"python": f"{sys.version.split()[0]} ({sys.implementation.name})"}
for distribution in metadata.distributions():
    name = (distribution.metadata["Name"] or "").lower().replace("_", "-")
    if name in NAMES or name.startswith(STARTS):
        found.setdefault(name, distribution.version)
print(json.dumps(found))
