PYTHON ?= python3
BIN := .venv/bin

PYTEST := pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-quick test-full-size test-fresh test-lowest lint lock

demo: .venv/.plain
	$(BIN)/reelcache demo

test: lint .venv/.spacy-model
	$(BIN)/$(PYTEST)

test-quick: lint
	$(BIN)/$(PYTEST) -m "not slow and not gpu and not full_size"

test-full-size: .venv/.dev
	$(BIN)/pytest -m full_size

# What a user gets: a plain install into an empty environment, with the versions that pip picks for $(PYTHON).
test-fresh:
	$(PYTHON) -m venv --clear .venv-fresh
	.venv-fresh/bin/pip install ".[test]"
	.venv-fresh/bin/reelcache demo --out .venv-fresh/demo >.venv-fresh/demo.log 2>&1 || (cat .venv-fresh/demo.log; false)
	! grep Warning .venv-fresh/demo.log
	.venv-fresh/bin/$(PYTEST) -m "not gpu" -W "error::DeprecationWarning:reelcache" \
		tests/extract/test_media_*.py tests/extract/test_mfcc.py tests/cache_schema tests/train/test_training.py

# The lowest version of each dependency that pyproject.toml allows, which pip has no way to pick.
test-lowest: .venv/.dev
	$(BIN)/pip install uv
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct -e ".[test,hf]"
	.venv-lowest/bin/$(PYTEST) -m "not gpu and not full_size"

# Pins what .venv holds now. To move on, upgrade packages there and run this.
lock:
	$(BIN)/pip freeze --exclude-editable --exclude en_core_web_sm --exclude uv >constraints-dev.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml constraints-dev.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints-dev.txt -e ".[dev]"
	touch $@ .venv/.plain

# spaCy's model is not on PyPI. The tests that need it are skipped where it cannot be had.
.venv/.spacy-model: | .venv/.dev
	-(micromamba create -q -y -p "$$PWD/.venv/spacy-model" -c conda-forge --no-deps spacy-model-en_core_web_sm \
		&& cp -R $$(find .venv/spacy-model -maxdepth 4 -name 'en_core_web_sm*' -type d -prune) .venv/lib/python3*/site-packages/ \
		|| $(BIN)/python -m spacy download en_core_web_sm) && touch $@
