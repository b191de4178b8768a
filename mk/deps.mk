# `make deps-GROUP` installs what is missing. A target that needs one first builds in a second make, which then sees
# what was installed.
TOOLS_VENV = $(BUILD)/tools-venv
PYTHON = $(TOOLS_VENV)/bin/python
# The one with PyTorch.
VENV = $(BUILD)/venv
VENV_PYTHON = $(VENV)/bin/python
SUBMAKE_FLAGS := --no-print-directory

DEPS := $(addprefix deps-,build cuda test bench lint torch training wheel)
.PHONY: $(DEPS)
$(DEPS): deps-%:
	@BUILD=$(BUILD) tools/install-deps $*
