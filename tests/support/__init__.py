"""Code that several test modules or the benchmarks use. It imports from neither."""

import pytest

# pytest shows the operands of a failed assertion only in modules that it rewrites.
pytest.register_assert_rewrite("tests.support.contracts")
