PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
SOURCE_FOLDERS := $(shell find app rules parsers analyses instrumented notebooks -type d -not -name __pycache__)

.PHONY: demo test test-fast lint check-install pins

demo: $(VENV)/.project
	@echo "A plain llama-server on a card that is too small for its model, whose weights are random:"
	$(BIN)/moetrace explain app/examples/small-card
	@echo; echo "What moetrace tune printed for the same model and free VRAM, on an H100:"
	@cat app/examples/results/tune-small-card.txt

test: $(VENV)/.development
	$(BIN)/python -m pytest -n auto --maxprocesses 4

test-fast: $(VENV)/.development
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "not slow"

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p moetrace
	$(BIN)/lint-imports --no-logo

# Builds the wheel, and installs it and a git URL into clean environments.
check-install: $(VENV)/.development
	$(BIN)/python -m pytest tests/install/check_install.py

# Needs uv. The pins hold no download address.
pins:
	uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements-dev.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A strict editable install links each file, so that mypy and editors follow the folders' mapping to `moetrace.*`.
# It is made again when a folder gains or loses a file.
$(VENV)/.project: pyproject.toml requirements-dev.txt $(SOURCE_FOLDERS) | $(BIN)/python
	$(PIP) install --constraint requirements-dev.txt --config-settings editable_mode=strict --editable .
	@$(BIN)/python -m compileall -q build/__editable__*
	@touch $@

$(VENV)/.development: requirements-dev.txt | $(VENV)/.project
	$(PIP) install --requirement requirements-dev.txt
	@touch $@
