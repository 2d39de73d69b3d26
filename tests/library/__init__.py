"""Bundles, and the library that runs them."""
