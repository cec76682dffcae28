"""Runs the same operator on ctrlpy, controller-runtime and kopf, and compares what each costs."""
