# make lint               clang-format on C, C++ and CUDA; clang-tidy on C and C++; ruff on Python, and mypy outside tests/
# make lint FILES='A B'   the same on some files; clang-tidy sees a header through the sources that include it
SOURCE_FOLDERS = $(filter-out build%/ shared/ $(BUILD)/,$(wildcard */))
FILES = $(sort setup.py $(shell find $(SOURCE_FOLDERS) -type f -not -path '*/__pycache__/*'))

LINT_C = $(filter %.c %.cc %.cu %.cuh %.h,$(FILES))
LINT_PYTHON = $(sort $(filter %.py,$(FILES)) $(shell grep -lIE '^.!/usr/bin/env python3$$' $(FILES) </dev/null))
LINT_TYPED = $(filter-out tests/%,$(LINT_PYTHON))

.PHONY: lint lint-format lint-tidy lint-ruff lint-mypy tidy-objects
lint: deps-lint deps-training
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync=target lint-format lint-ruff lint-mypy lint-tidy
	@echo "lint passed"

lint-format:
	@$(if $(LINT_C),clang-format --dry-run -Werror $(LINT_C))

lint-ruff:
	@$(if $(LINT_PYTHON),$(PYTHON) -m ruff check --quiet $(LINT_PYTHON))
	@$(if $(LINT_PYTHON),$(PYTHON) -m ruff format --quiet --diff $(LINT_PYTHON))

lint-mypy:
	@$(if $(LINT_TYPED),$(VENV_PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(LINT_TYPED))

# clang-tidy takes the compiler's place in a build of its own. So it gets each file's real flags, runs in parallel, and
# checks again only what changed.
lint-tidy:
	@$(MAKE) $(SUBMAKE_FLAGS) tidy-objects BUILD=$(BUILD)/tidy VENV=$(VENV) CCACHE=tools/tidy-as-compiler

ifeq ($(MAKECMDGOALS),tidy-objects)
# PyTorch's headers take most of the time, so an extension is checked as it is compiled: as one translation unit.
EXTENSIONS := $(sort $(dir $(filter python/%.cc python/%.h,$(FILES))))
EXTENSION_MAINS := $(foreach folder,$(EXTENSIONS),$(lastword $(call sources_in,$(folder))))
python_path = $(shell $(VENV_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("$(1)"))')
TORCH_HEADERS = $(addprefix $(call python_path,platlib)/torch/,include include/torch/csrc/api/include)
$(BUILD)/obj/python/%.o: FILE_FLAGS = $(addprefix -isystem ,$(TORCH_HEADERS) $(call python_path,include)) \
  -DTORCH_EXTENSION_NAME=sennit_extension $(addprefix -include ,$(filter-out $<,$(call sources_in,$(<D))))

TIDY_OBJECTS := $(call objects_of,$(EXTENSION_MAINS) $(filter-out python/%,$(filter %.c %.cc,$(FILES))))
$(TIDY_OBJECTS): .clang-tidy tests/.clang-tidy python/sennit/_native/.clang-tidy
tidy-objects: $(TIDY_OBJECTS)
	@:
endif
