# Both targets make .venv when they need it. PYTHON=python3.12 chooses its interpreter.

.PHONY: test demo

test:
	@bin/setup dev
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy
	.venv/bin/python -m pytest

demo:
	@bin/setup demo
	@PATH="$(CURDIR)/.venv/bin:$$PATH" examples/demo.sh
