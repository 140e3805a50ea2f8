# Each target makes .venv when it needs it. PYTHON=/path/to/python3.14 chooses its interpreter.

.PHONY: test lint pytest kenlm test-long test-processors test-gpu bench-gpu demo

test: lint pytest

lint:
	@bin/setup dev
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy

pytest:
	@bin/setup dev
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile

# The tests that compare with KenLM are skipped without this. It needs a C++ compiler.
kenlm:
	@bin/setup dev
	[ -x .venv/bin/kenlm-query ] || tests/build_kenlm.sh .venv/bin/python .venv/bin/kenlm-query

test-long:
	@bin/setup dev
	.venv/bin/python -m pytest tests/long

# The kernels for processors other than this one. x86-64 only.
test-processors:
	@bin/setup dev
	NUMBA_CPU_NAME=generic .venv/bin/python -m pytest tests/test_ops.py tests/test_ops_inference.py
	.venv/bin/python -m pytest tests/other_processors.py

test-gpu:
	@bin/setup dev
	.venv/bin/python -m pytest tests/gpu

bench-gpu:
	@bin/setup dev
	.venv/bin/python benchmarks/gpu/run.py

demo:
	@bin/setup demo
	@PATH="$(CURDIR)/.venv/bin:$$PATH" examples/demo.sh
