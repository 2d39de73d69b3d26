"""Tests of the device path. Files named on_*.py need a process of their own, which a test or a make target starts."""
