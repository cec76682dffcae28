"""Checks that are too slow for the test suite, or that need a package index."""
