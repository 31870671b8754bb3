PYTHON ?= python3
INSTALL = .venv/bin/python -m pip install --quiet

.PHONY: demo test benchmark

demo: .venv/.has-demo
	@.venv/bin/python -m example_project.demo $(ARGS)

test: .venv/.has-test
	.venv/bin/pytest --quiet --numprocesses 4 $(ARGS)

benchmark: .venv/.has-benchmark
	.venv/bin/python -m benchmarks $(ARGS)

# Each is the package, with the dependency group of that name.
.venv/.has-%: pyproject.toml | .venv/bin/python
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable ".[anymail,gateway,imap,opentelemetry,prometheus,testing]" --group $*
	@touch $@

.venv/bin/python:
	$(PYTHON) -m venv .venv
