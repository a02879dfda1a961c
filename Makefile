PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.plain
	$(BIN)/reelcache demo

test: lint .venv/.spacy-model
	$(BIN)/pytest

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

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/.plain

# spaCy's model is not on PyPI. The tests that need it are skipped where it cannot be had.
.venv/.spacy-model: | .venv/.dev
	-(micromamba create -q -y -p "$$PWD/.venv/spacy-model" -c conda-forge --no-deps spacy-model-en_core_web_sm \
		&& cp -R $$(find .venv/spacy-model -maxdepth 4 -name 'en_core_web_sm*' -type d -prune) .venv/lib/python3*/site-packages/ \
		|| $(BIN)/python -m spacy download en_core_web_sm) && touch $@
