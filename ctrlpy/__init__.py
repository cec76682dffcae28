"""Kubernetes operators in Python, in the style of controller-runtime."""
