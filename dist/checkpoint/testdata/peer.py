"""Checks the file that Go wrote, argv[1], and writes the same tensors to argv[2]."""
import sys

import ml_dtypes  # noqa: F401 (it gives numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file, save_file

types = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
want = {name: np.arange(15).reshape(3, 5).astype(name) for name in types.split()}
want["scalar"] = np.array(2.5)
want["empty"] = np.zeros((0, 3), "float32")
want['größe<"'] = np.array([7], "uint8")

got = load_file(sys.argv[1])
assert got.keys() == want.keys(), got.keys()
for name, tensor in want.items():
    assert got[name].dtype == tensor.dtype and np.array_equal(got[name], tensor), (name, got[name])
save_file(want, sys.argv[2], metadata={"written by": "Python"})
