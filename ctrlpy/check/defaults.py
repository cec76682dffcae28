"""The defaults that the command and `check_operator` share. `--help` imports nothing more."""

BUDGET = 300.0
SEED = 0
TIMEOUT = 30.0
