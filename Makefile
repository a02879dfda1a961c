PYTHON ?= python3
NEWEST_PYTHON ?= 3.14
BIN := .venv/bin
UV := .venv-uv/bin/uv

PYTEST := pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-quick test-full-size test-fresh test-lowest lint lock

demo: .venv/.plain
	$(BIN)/reelcache demo

# Many tests start the command, which would otherwise compile the package each time where Python writes no bytecode.
test: lint .venv/.spacy-model
	$(BIN)/python -m compileall -q reelcache
	$(BIN)/$(PYTEST)

test-quick: lint
	$(BIN)/$(PYTEST) -m "not slow and not gpu and not full_size"

test-full-size: .venv/.dev
	$(BIN)/pytest -m full_size

# What a user gets today: an install into an empty environment, with the newest Python and the newest of everything.
test-fresh: $(UV)
	$(UV) venv --clear --python $(NEWEST_PYTHON) .venv-fresh
	$(UV) pip install --python .venv-fresh --refresh --compile-bytecode ".[test,hf]"
	newest=$$(echo torch | $(UV) pip compile - --quiet --python .venv-fresh --no-deps --no-header --no-annotate) \
		&& $(UV) pip freeze --python .venv-fresh | grep -x "$$newest" \
		|| (echo "A dependency holds torch below the newest release."; false)
	.venv-fresh/bin/reelcache demo --out .venv-fresh/demo >.venv-fresh/demo.log 2>&1 || (cat .venv-fresh/demo.log; false)
	! grep -E "Warning|does without a fast form" .venv-fresh/demo.log
	.venv-fresh/bin/$(PYTEST) -m "not full_size and not slow" -W "error::DeprecationWarning:reelcache" tests/cache_schema \
		tests/extract/test_media_*.py tests/extract/test_backends.py tests/extract/test_encoders.py \
		tests/extract/test_mfcc.py tests/extract/test_speech.py tests/train/test_training.py

# The lowest version of each dependency that pyproject.toml allows.
test-lowest: $(UV)
	$(UV) venv --clear --python $(PYTHON) .venv-lowest
	$(UV) pip install --python .venv-lowest --resolution lowest-direct -e ".[test,hf]"
	.venv-lowest/bin/$(PYTEST) -m "not gpu and not full_size"

# Pins the newest versions for each supported Python.
lock: $(UV)
	$(UV) pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --output-file constraints-dev.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --seed --python $(PYTHON) .venv

.venv/.plain: pyproject.toml | $(BIN)/python
	$(UV) pip install --python .venv --compile-bytecode -e .
	touch $@

.venv/.dev: pyproject.toml constraints-dev.txt | $(BIN)/python
	$(UV) pip install --python .venv --compile-bytecode -c constraints-dev.txt -e ".[dev]"
	touch $@ .venv/.plain

# spaCy's model is not on PyPI. The tests that need it are skipped where it cannot be had.
.venv/.spacy-model: | .venv/.dev
	-(micromamba create -q -y -p "$$PWD/.venv/spacy-model" -c conda-forge --no-deps spacy-model-en_core_web_sm \
		&& cp -R $$(find .venv/spacy-model -maxdepth 4 -name 'en_core_web_sm*' -type d -prune) .venv/lib/python3*/site-packages/ \
		|| $(BIN)/python -m spacy download en_core_web_sm) && touch $@
