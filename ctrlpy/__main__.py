"""`python -m ctrlpy` is the `ctrlpy` command."""

from ctrlpy.cli.commands import main

if __name__ == "__main__":
    main(prog_name="ctrlpy")
