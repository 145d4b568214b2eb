# Each name is a row of the table in .ci/install.
DEMO_SERVERS = redis prometheus alertmanager
TEST_SERVERS = $(DEMO_SERVERS) promtool rabbitmq etcd chromium compose openssl faketime

BIN = .venv/bin
PIP_INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check \
	--constraint constraints.txt --build-constraint constraints.txt
export PATH := $(CURDIR)/.servers/bin:$(PATH):/usr/sbin

.PHONY: demo test test-unit test-versions bench lint generate lock

demo: .venv/has-payrate
	@.ci/install $(DEMO_SERVERS)
	$(BIN)/payrate demo

# More workers than cores is fine: many tests mostly wait.
# The tests start hundreds of processes. With PYTHONDONTWRITEBYTECODE, each would compile the source again.
test: .venv/has-dev
	@.ci/install $(TEST_SERVERS)
	$(BIN)/python -m compileall -q exporter
	$(BIN)/pytest -n 4 --dist loadgroup $(ARGS)

# The marker selects the tier, because some files in tests/integration/ also have tests that need no server.
test-unit: .venv/has-dev
	$(BIN)/pytest -m "not integration" $(ARGS)

# VERSIONS names suites of the table in .ci/test-versions. The default is all of them.
test-versions: .venv/has-dev
	TEST_SERVERS="$(TEST_SERVERS)" .ci/test-versions $(VERSIONS) -- $(ARGS)

bench: .venv/has-dev
	@.ci/install $(TEST_SERVERS) mtail
	$(BIN)/python -m bench.speed
	$(BIN)/python -m bench.release
	$(BIN)/python -m bench.records
	$(BIN)/python -m bench.inputs
	$(BIN)/python -m bench.scaling
	$(BIN)/python -m bench.slices
	$(BIN)/python -m bench.history
	$(BIN)/python -m bench.backtest compare_with_release measure_gateway_day

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: .venv/has-dev
	$(BIN)/python -m exporter.generate.grafana dashboards
	rm -rf build/generated
	PAYRATE_CONFIG_FILE= $(BIN)/payrate generate --out build/generated >/dev/null
	rm -f alert_rules/*.yml
	cp build/generated/rules/*.yml alert_rules/

# Resolves the latest releases in a new environment. certifi is a list of certificate authorities, and stays unpinned.
lock: .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear build/lock
	build/lock/bin/pip install --quiet --disable-pip-version-check setuptools '.[dev]'
	echo '# The exact versions that `make` and the image install. Written by `make lock`.' > constraints.txt
	build/lock/bin/pip list --format freeze --exclude payrate --exclude pip --exclude certifi >> constraints.txt

.venv/pyvenv.cfg: .python-version
	@.ci/install venv

.venv/has-payrate: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable .
	@touch $@

.venv/has-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/has-payrate
