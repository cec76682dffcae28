"""Runs the reference controllers: `python -m controllers.main --help`."""

import ctrlpy
from controllers.clusterset import ClusterSetPlugin

if __name__ == "__main__":
    ctrlpy.main(
        ClusterSetPlugin(),
    )
