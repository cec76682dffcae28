"""The command line of an operator, and the `ctrlpy` command."""
