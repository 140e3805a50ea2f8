# Each target makes .venv when it needs it. PYTHON=python3.12 chooses its interpreter.

.PHONY: test test-long test-processors demo

test:
	@bin/setup dev
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile

test-long:
	@bin/setup dev
	.venv/bin/python -m pytest tests/long

# The kernels for processors other than this one. x86-64 only.
test-processors:
	@bin/setup dev
	NUMBA_CPU_NAME=generic .venv/bin/python -m pytest tests/test_ops.py tests/test_ops_inference.py
	.venv/bin/python -m pytest tests/other_processors.py

demo:
	@bin/setup demo
	@PATH="$(CURDIR)/.venv/bin:$$PATH" examples/demo.sh
