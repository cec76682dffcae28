"""Generates CRDs from models, and models from CRDs."""
