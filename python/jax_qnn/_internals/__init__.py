"""Every use of JAX's private modules.

JAX grants some features only to the platforms on its own lists. Each module here defines one `Patch` that gets us such
a feature. None imports anything private before its patch is installed, so this package always imports.
"""

from jax_qnn._internals import (
    callbacks,
    cpu_lapack,
    cpu_rules,
    dlpack,
    donation,
    fork_guard,
    jitted,
    late_start,
    nested_options,
    persistent_cache,
    shared_memory,
    unused_arguments,
)

PATCHES = (
    callbacks.PATCH,
    cpu_lapack.PATCH,
    cpu_rules.PATCH,
    dlpack.PATCH,
    donation.PATCH,
    fork_guard.PATCH,
    jitted.PATCH,
    late_start.PATCH,
    nested_options.PATCH,
    persistent_cache.PATCH,
    shared_memory.PATCH,
    unused_arguments.PATCH,
)
