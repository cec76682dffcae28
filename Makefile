PYTHON ?= python3
# Modules are compiled when first imported. Compiling all that is installed takes a minute.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test static-checks tests
demo: .venv/installed
	.venv/bin/python -m controllers.main --sandbox --apply examples/samples --once

# The static checks use the processor while the tests wait for their servers.
test: .venv/installed
	@$(MAKE) --no-print-directory --jobs=2 static-checks tests

static-checks:
	nice .venv/bin/nox --sessions lint types layers docs

tests:
	.venv/bin/nox --sessions tests

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --upgrade pip
	.venv/bin/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
