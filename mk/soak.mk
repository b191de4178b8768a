# `make soak SOAK_FLAGS='--seconds N --seed N'` runs a checked job among faults; docs/soak.md describes it.
SOAK_JOB := $(BUILD)/tests/soak_job

$(SOAK_JOB): private LIBS = $(LINK_LIBRARY)
$(SOAK_JOB): $(call objects_of,$(call sources_in,tests/soak)) $(BENCH_START) | library
	$(link_program)

.PHONY: soak
soak: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) cli $(SOAK_JOB)
	@$(PYTHON) tests/soak/run.py --build $(BUILD) $(SOAK_FLAGS)

run-tests: $(SOAK_JOB)
