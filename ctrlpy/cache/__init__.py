"""Informers that hold each object as JSON and decode it for each reader."""
