# make lint               clang-format and clang-tidy on C and C++; ruff on Python, and mypy outside tests/
# make lint FILES='A B'   the same on some files; clang-tidy sees a header through the sources that include it
SOURCE_FOLDERS = $(filter-out build%/ shared/ $(BUILD)/,$(wildcard */))
FILES = $(sort $(shell find $(SOURCE_FOLDERS) -type f -not -path '*/__pycache__/*'))

LINT_C = $(filter %.c %.cc %.h,$(FILES))
LINT_PYTHON = $(sort $(filter %.py,$(FILES)) $(shell grep -lIE '^.!/usr/bin/env python3$$' $(FILES) </dev/null))
LINT_TYPED = $(filter-out tests/%,$(LINT_PYTHON))

.PHONY: lint lint-format lint-tidy lint-ruff lint-mypy tidy-objects
lint: deps-lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync=target lint-format lint-ruff lint-mypy lint-tidy
	@echo "lint passed"

lint-format:
	@$(if $(LINT_C),clang-format --dry-run -Werror $(LINT_C))

lint-ruff:
	@$(if $(LINT_PYTHON),$(PYTHON) -m ruff check --quiet $(LINT_PYTHON))
	@$(if $(LINT_PYTHON),$(PYTHON) -m ruff format --quiet --diff $(LINT_PYTHON))

lint-mypy:
	@$(if $(LINT_TYPED),$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(LINT_TYPED))

# clang-tidy takes the compiler's place in a build of its own. So it gets each file's real flags, runs in parallel, and
# checks again only what changed.
lint-tidy:
	@$(MAKE) $(SUBMAKE_FLAGS) tidy-objects BUILD=$(BUILD)/tidy CCACHE=tools/tidy-as-compiler

ifeq ($(MAKECMDGOALS),tidy-objects)
TIDY_OBJECTS := $(call objects_of,$(filter %.c %.cc,$(FILES)))
$(TIDY_OBJECTS): .clang-tidy tests/.clang-tidy
tidy-objects: $(TIDY_OBJECTS)
	@:
endif
