"""Reference controllers, each a thin plugin on ctrlpy."""
