PYTHON ?= python3

.PHONY: demo test
demo: .venv/installed
	.venv/bin/python -m controllers.main --sandbox --apply examples/samples --once

test: .venv/installed
	.venv/bin/nox

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@
