#!/bin/sh
# The GPU tests and all GPU benchmarks. A test that cannot run fails.
# With TIGRE installed: CTFIX_REQUIRE_ENGINES=cuda,tigre benchmarks/gpu.sh
set -eu
cd "$(dirname "$0")/.."
CTFIX_REQUIRE_ENGINES="${CTFIX_REQUIRE_ENGINES:-cuda}" python -m pytest -q \
  tests/operators tests/algorithms tests/*/test_on_gpu.py
python benchmarks/speed_gpu.py
python benchmarks/speed_corrections.py --engine cuda
python benchmarks/speed_preparation.py
