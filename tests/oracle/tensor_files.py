"""Checks .npy, CSV, binary and DLPack against NumPy, by calling the library given as argument."""

import ctypes
import sys

import numpy as np

lk = ctypes.CDLL(sys.argv[1])
POINTER = ctypes.c_void_p
for name in ("lk_load_npy", "lk_from_dlpack", "lk_to_dlpack"):
    getattr(lk, name).restype = POINTER
lk.lk_error.restype = ctypes.c_char_p
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = POINTER
python.PyCapsule_New.restype = ctypes.py_object
FRESH, USED = b"dltensor", b"used_dltensor"
TYPES = "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()


def checked(handle):
    assert handle, lk.lk_error()
    return POINTER(handle)


def saved(tensor):
    assert lk.lk_save_npy(tensor, b"out.npy") == 0, lk.lk_error()
    return np.load("out.npy")


def assert_same(found, expected):
    assert found.shape == expected.shape and np.array_equal(found, expected), (found, expected)
    native = np.uint8 if expected.dtype == bool else expected.dtype.newbyteorder("=")
    assert found.dtype == native, (found.dtype, native)


def check_files(array, version):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    tensor = checked(lk.lk_load_npy(b"in.npy"))
    found = saved(tensor)
    assert_same(found, array)
    assert lk.lk_save_binary(tensor, b"out.bin") == lk.lk_save_csv(tensor, b"out.csv") == 0
    assert_same(np.fromfile("out.bin", found.dtype), array.ravel())
    if array.size:
        assert_same(np.loadtxt("out.csv", found.dtype, delimiter=",").ravel(), array.ravel())


class Offer:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **_):
        return python.PyCapsule_New(checked(lk.lk_to_dlpack(self.tensor)), FRESH, None)

    def __dlpack_device__(self):
        return (1, 0)


def check_dlpack(array):
    references = sys.getrefcount(array)
    capsule = ctypes.py_object(array.__dlpack__())
    tensor = checked(lk.lk_from_dlpack(POINTER(python.PyCapsule_GetPointer(capsule, FRESH))))
    python.PyCapsule_SetName(capsule, USED)
    back = np.from_dlpack(Offer(tensor))
    array += 1
    assert_same(saved(tensor), array)
    lk.lk_free(tensor)
    assert_same(back, array)
    del back
    assert sys.getrefcount(array) == references


values = np.random.default_rng(0).uniform(0, 100, (2, 3, 4))
for code in [*TYPES, "?", "g"]:
    check_files(values.astype(code), (1, 0))
    check_files(np.asfortranarray(values).astype(">" + code), (2, 0))
for shape in [(), (1,), (0,), (2, 0, 3), (1,) * 8]:
    check_files(np.full(shape, 1.5), (3, 0))
for code in TYPES:
    check_dlpack(values.astype(code).T[1::2, 1:])

np.save("pi.npy", np.array([3.25, -0.5]))
np.save("complex.npy", np.zeros(2, complex))
np.savez("archive", values)
