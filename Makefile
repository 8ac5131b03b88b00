PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check
CONDA := micromamba create --quiet --yes --channel conda-forge

# The tests start thousands of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Other people's programs live in .tools, apart from what mcpkit itself needs.
PEERS := .tools/peers/installed
STRANDS := .tools/strands/installed
TIME_SERVER := .tools/time/installed
TASK_SERVER := .tools/tasks/installed
NODE_PACKAGES := .tools/npm/installed
FRAMEWORKS := .tools/frameworks/installed
PYRIGHT := .tools/pyright/installed
SPHINX := .tools/docs/installed
WINDOWS := .tools/windows

# What runs under Wine and on free-threaded Python. `make test-windows CLIENT_TESTS=...` runs others.
CLIENT_TESTS ?= tests/test_promises.py tests/concurrency tests/jsonrpc \
	$(patsubst %,tests/client/test_%.py,chain client eras group handlers races validation) \
	$(patsubst %,tests/transports/test_%.py,remote stdio) \
	$(patsubst %,tests/wire/test_%.py,command http lines sse websocket windows) \
	$(patsubst %,tests/config/test_%.py,clients programs reading) \
	$(patsubst %,tests/cli/test_%.py,client debugging serve) \
	tests/storage/test_secret_file.py tests/auth/test_store.py tests/storage/test_store.py \
	tests/crossings tests/journal/test_keyed_calls.py tests/cli/test_batch.py tests/agent/test_durable.py
# Tests mostly wait for other processes, so there are more workers than a small machine has cores.
PYTEST := -m pytest --numprocesses 4 --dist worksteal
PORTABLE := -p tests.support.portable

.PHONY: test-floors test-newest test-free-threaded test-windows
.PHONY: demo test test-crossings test-gevent lint docs interop interop-llm conformance soak bench clean

demo: $(VENV)/installed
	$(BIN)/python examples/quickstart.py
	$(BIN)/python examples/crash_recovery.py

test: $(VENV)/installed-test
	$(BIN)/python $(PYTEST) -m "not crossing"

test-crossings: $(VENV)/installed-test
	$(BIN)/python $(PYTEST) -m crossing

test-floors: .venv-floors/installed-floors
	.venv-floors/bin/python $(PYTEST)

test-newest: .tools/python3.14/installed
	$(MAKE) test test-crossings PYTHON=.tools/python3.14/bin/python VENV=.venv-3.14

# PYTHON_GIL=0, or one extension module that is not marked as ready would turn the GIL back on.
test-free-threaded: .venv-3.14t/installed-free-threaded
	PYTHON_GIL=0 .venv-3.14t/bin/python $(PYTEST) $(PORTABLE) $(CLIENT_TESTS)

test-windows: $(WINDOWS)/installed
	.ci/wine-python $(PYTEST) $(PORTABLE) $(CLIENT_TESTS)

test-gevent: $(VENV)/installed-test
	$(BIN)/python -m gevent.monkey --module pytest tests/test_promises.py

lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(SPHINX)
	.tools/docs/bin/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/docs

interop: $(VENV)/installed-interop $(PEERS) $(TIME_SERVER) $(TASK_SERVER) $(NODE_PACKAGES) \
		$(FRAMEWORKS) $(PYRIGHT)
	$(BIN)/python -m pytest tests/interop

interop-llm: $(VENV)/installed-test
	$(BIN)/python -m pytest tests/interop_llm

conformance: $(VENV)/installed-test $(NODE_PACKAGES)
	$(BIN)/python -m pytest tests/conformance

soak: $(VENV)/installed-test
	SOAK_CALLS=100000 $(BIN)/python -m pytest tests/soak --timeout 3600 -s

# Installed packages come compiled, so the race compiles ours too.
bench: $(PEERS) $(STRANDS) $(TIME_SERVER) $(NODE_PACKAGES)
	.tools/peers/bin/python -m compileall -q mcpkit
	.tools/peers/bin/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-* .tools build dist *.egg-info

# The pip that comes with an older Python takes twice as long to choose versions.
$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) --upgrade pip
	touch $@

$(VENV)/installed: setup.cfg $(VENV)/created
	$(BIN)/python $(PIP) --editable .
	touch $@

# Compiling all of pandas, Django and the like would take longer than installing them.
$(VENV)/installed-%: setup.cfg $(VENV)/created
	$(BIN)/python $(PIP) --no-compile --editable '.[$*]'
	touch $@

.tools/python3.10/installed .tools/python3.14/installed: .tools/python%/installed:
	$(CONDA) --prefix $(abspath $(@D)) python=$* pip
	touch $@

.tools/python3.14t/installed:
	$(CONDA) --prefix $(abspath $(@D)) python-freethreading=3.14 pip
	touch $@

# The pinned test tools are the last that accept our floors. pip would take minutes to find them.
.venv-floors/installed-floors: setup.cfg .tools/python3.10/installed
	.tools/python3.10/bin/python -m venv --clear $(@D)
	$(PYTHON) .ci/requirements.py test --floors > $(@D)/requirements.txt
	$(@D)/bin/python $(PIP) --no-compile --requirement $(@D)/requirements.txt --editable . \
		dask==2023.10.1 flask==2.2.5 ipykernel==7.1.0 jupyter-client==8.6.3 jupyter-core==4.12.0 \
		werkzeug==2.2.3
	touch $@

.venv-3.14t/installed-free-threaded: setup.cfg .tools/python3.14t/installed
	.tools/python3.14t/bin/python -m venv $(@D)
	$(@D)/bin/python $(PIP) --editable '.[test-client]'
	touch $@

# Wine 8 cannot run Python 3.12's `platform` module, or extensions built with a newer Rust than
# those of the three pinned packages. pip would leave out colorama, which only Windows needs.
$(WINDOWS)/installed: setup.cfg $(VENV)/installed
	test -e $(@D)/python || $(CONDA) --prefix $(abspath $(@D))/python --platform win-64 python=3.11
	rm -rf $(@D)/python/Lib/site-packages
	$(PYTHON) .ci/requirements.py test-client > $(@D)/requirements.txt
	$(BIN)/python $(PIP) --target $(@D)/python/Lib/site-packages --no-compile --no-warn-conflicts \
		--platform win_amd64 --python-version 3.11 --only-binary :all: -r $(@D)/requirements.txt \
		cryptography==42.0.8 hypothesis==6.130.0 rpds-py==0.18.0 colorama gevent
	touch $@

$(PEERS): setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) mcp==2.4.1 fastmcp==4.2.12 \
		gevent granian gunicorn httptools opentelemetry-sdk redis uvloop --editable '.[gateway,serve]'
	touch $@

$(FRAMEWORKS): setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) anthropic==2.25.0 langchain==1.7.1 langchain-openai==1.8.11 \
		langgraph==1.3.6 mypy==2.5.0 openai==3.76.1 smolagents==1.26.0 pytest --editable .
	touch $@

$(SPHINX): setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) docutils==0.22.4 furo==2025.12.19 myst-parser==5.2.1 sphinx==9.0.4 \
		sphinx-autodoc-typehints==3.6.1 --editable '.[gateway]'
	touch $@

$(PYRIGHT):
	npm install --prefix $(@D) --no-audit --no-fund --loglevel error pyright@1.1.414
	touch $@

$(STRANDS):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) strands-agents==1.70.0
	touch $@

$(TIME_SERVER):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) mcp-server-time==2026.10.19
	touch $@

# Later releases of FastMCP have no matching fastmcp-tasks.
$(TASK_SERVER):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) 'fastmcp[tasks]==4.2.8'
	touch $@

$(NODE_PACKAGES):
	npm install --prefix $(@D) --no-audit --no-fund --loglevel error \
		@modelcontextprotocol/server-everything@2026.8.31 \
		@modelcontextprotocol/server-filesystem@2026.8.31 \
		@modelcontextprotocol/server-memory@2026.8.31 \
		@modelcontextprotocol/conformance@0.2.0-alpha.12 \
		oidc-provider@9.16.1
	touch $@
