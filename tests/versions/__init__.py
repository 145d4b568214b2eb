"""Run by .ci/test-versions only. No module here is named test_*.py, so `make test` collects none."""
