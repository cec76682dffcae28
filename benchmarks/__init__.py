"""Measurements and long runs, which are not part of the test suite."""
