"""Hands the plugin the CPU backend's own kernels for eig, eigh and schur.

The order of eigenvalues and the signs of eigenvectors depend on the last bits of the arithmetic. Up to 0.12.1 jaxlib
calls SciPy's LAPACK, which the plugin finds by its path. Later versions have one inside, behind these kernels.
"""

import ctypes

import jax

from jax_qnn import _native
from jax_qnn._internals.patch import Patch, private

_TARGETS = ("evd_ffi", "geev_ffi", "gees_ffi")


def _address_in(capsule: object) -> int:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, get_name(capsule)))


def _apply() -> None:
    lapack = private("lib:lapack")._lapack
    lapack.initialize()
    for target, capsule in lapack.registrations().items():
        if target.endswith(_TARGETS):
            _native.check(_native.extension().set_jaxlib_kernel(target.encode(), _address_in(capsule)))


PATCH = Patch(
    "cpu_lapack",
    "the CPU backend's order of eigenvalues and signs of eigenvectors",
    _apply,
    is_needed=jax.__version_info__ >= (0, 12, 2),
)
