"""Every use of JAX's private modules.

JAX grants some features only to the platforms on its own lists. Each module in FEATURES adds us to one, in its
`install`. A JAX that has moved what a module needs costs that feature only.
"""

import importlib
import logging

FEATURES = (
    "donation",
    "persistent_cache",
    "nested_options",
    "source_lines",
    "shared_memory",
    "fork_guard",
    "callbacks",
    "linalg",
    "dlpack",
    "unused_arguments",
)

# Each feature that could not be installed, and why.
failures: dict[str, Exception] = {}


def install_features() -> None:
    for feature in FEATURES:
        try:
            importlib.import_module(f"{__name__}.{feature}").install()
        except Exception as error:
            failures[feature] = error
            logging.getLogger("jax_qnn").info("This version of JAX gives the qnn platform no %s: %r", feature, error)
