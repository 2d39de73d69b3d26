import itertools

import pytest

import jax_qnn


@pytest.fixture
def bundled(tmp_path):
    """Exports to a new bundle, with whatever the NPU can do on the NPU, and returns the file."""
    counter = itertools.count()

    def bundled(f, *args, **options):
        path = tmp_path / f"model{next(counter)}.bundle"
        jax_qnn.export(f, *args, path=path, **{"tune": "off", "placement": "all", "frozen_argnums": ()} | options)
        return path

    return bundled
