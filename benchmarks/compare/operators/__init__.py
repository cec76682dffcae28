"""The programs that are measured. ctrlpy's Widget operator is examples/widget.py."""
