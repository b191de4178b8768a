# `make bench-sharing BENCH_FLAGS=...` measures jobs that share links; docs/sharing-benchmarks.md lists the flags.
SHARING_POLICY := $(call objects_of,net/sharing/policy.cc net/sharing/rhythm.cc)
SHARING_SIMULATION := $(call objects_of,$(call sources_in,bench/sharing)) $(SHARING_POLICY)
SHARING_STEPS := $(addprefix $(BUILD)/bench/steps_,sennit gloo)

$(call objects_of,bench/programs/steps_gloo.cc): FILE_FLAGS = -O3 -march=native
$(BUILD)/bench/steps_gloo: private LIBS = -lgloo
$(BUILD)/bench/steps_sennit: private LIBS = $(LINK_LIBRARY)
$(BUILD)/bench/steps_sennit: $(PERF_OBJECTS) | library
$(SHARING_STEPS): $(call objects_of,$(addprefix bench/programs/,steps.cc sweep.cc start_up.cc))
$(BUILD)/bench/simulate_sharing: $(SHARING_SIMULATION)

$(SHARING_STEPS) $(BUILD)/bench/simulate_sharing: $(BUILD)/bench/%: $(BUILD)/obj/bench/programs/%.o $(BENCH_START)
	$(link_program)

.PHONY: bench-sharing bench-sharing-programs
bench-sharing-programs: $(SHARING_STEPS) $(BUILD)/bench/simulate_sharing $(BUILD)/bench/duel
run-tests: $(BUILD)/bench/steps_sennit $(BUILD)/bench/simulate_sharing

bench-sharing: deps-bench
	@$(MAKE) $(SUBMAKE_FLAGS) bench-sharing-programs
	@$(PYTHON) -m bench.sharing --build $(BUILD) $(BENCH_FLAGS)
