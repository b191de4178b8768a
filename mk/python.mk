# make venv: $(VENV), with PyTorch, this checkout's package and its compiled extensions, and the `sennit` command.
.PHONY: venv fill-venv
venv: deps-torch
	@$(MAKE) $(SUBMAKE_FLAGS) fill-venv
	@echo "Ready: . $(VENV)/bin/activate, then sennit run -- torchrun ... train.py"

fill-venv: cli
	@ln -sfnr $(COMMAND) $(VENV)/bin/sennit
	@BUILD=$(abspath $(BUILD)) $(VENV_PYTHON) -m sennit._native >/dev/null
