# `make bench BENCH_FLAGS=...` measures sennit beside its peers; docs/benchmarks.md lists the flags.
BENCH_START := $(call objects_of,bench/programs/program.cc bench/programs/buffer.cc) $(BASE_OBJECTS)
BENCH_SWEEPS := $(addprefix $(BUILD)/bench/sweep_,sennit mpi gloo socket)
BENCH_OF_SENNIT := $(addprefix $(BUILD)/bench/,sweep_sennit urgent memory fabric)
BENCH_PROGRAMS := $(sort $(BUILD)/bench/verbs_cost $(BUILD)/bench/duel $(BENCH_SWEEPS) $(BENCH_OF_SENNIT))

# Gloo's sum is a template that is compiled here, and is as fast as these flags make it.
$(call objects_of,bench/programs/sweep_gloo.cc): FILE_FLAGS = -O3 -march=native
$(call objects_of,bench/programs/sweep_mpi.cc): FILE_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags ompi-c))
$(call objects_of,bench/programs/buffer.cc): FILE_FLAGS = -O3
$(BUILD)/bench/sweep_gloo: private LIBS = -lgloo
$(BUILD)/bench/sweep_mpi: private LIBS = $(shell pkg-config --libs ompi-c)
$(BENCH_OF_SENNIT): private LIBS = $(LINK_LIBRARY)
$(BENCH_OF_SENNIT): | library
$(BUILD)/bench/verbs_cost: private LIBS = $(LINK_FAKE_VERBS)
$(BUILD)/bench/verbs_cost: | library fake-verbs
$(call objects_of,$(wildcard bench/programs/*.cc)): mk/bench.mk
$(BENCH_SWEEPS): $(call objects_of,bench/programs/sweep.cc bench/programs/start_up.cc)
$(BUILD)/bench/fabric: $(call objects_of,$(addprefix perf/,via/plugin.cc via/plugin_log.cc numbers.cc failure.cc))

$(BENCH_PROGRAMS): $(BUILD)/bench/%: $(BUILD)/obj/bench/programs/%.o $(BENCH_START)
	$(link_program)

# The library less the two statements that count traffic, for the `counters` case alone.
UNCOUNTED_LIBRARY := $(BUILD)/bench/libuncounted.so
UNCOUNTED_LANE := $(BUILD)/obj/net/link/uncounted_lane

$(UNCOUNTED_LANE).cc: net/link/lane.cc mk/bench.mk
	@mkdir -p $(@D)
	@test "$$(grep -c 'traffic_\.' $<)" = 2 || { echo "$< counts in a new way; change this rule to match" >&2; exit 1; }
	@grep -v 'traffic_\.' $< >$@

$(UNCOUNTED_LANE).o: $(UNCOUNTED_LANE).cc $(call objects_of,net/link/lane.cc)
	@echo "  CXX  $<"
	@$(CCACHE) $(CXX) $(ALL_CXXFLAGS) -c $< -o $@

$(UNCOUNTED_LIBRARY): private LIBS = -shared -Wl,-z,nodelete -Wl,-z,defs -Wl,--version-script=mk/exports.map
$(UNCOUNTED_LIBRARY): $(patsubst %/net/link/lane.o,$(UNCOUNTED_LANE).o,$(PLUGIN_OBJECTS)) mk/exports.map
	$(link_program)

# Without CUDA's headers this does not build, and its cases are reported as skipped.
NCCL_ON_CPU ?= ../shared/nccl-on-cpu

.PHONY: bench bench-programs
bench-programs: $(BENCH_PROGRAMS) $(UNCOUNTED_LIBRARY) $(BUILD)/bench/kernels $(BUILD)/bin/all_reduce_perf
ifneq ($(wildcard $(NCCL_ON_CPU)/Makefile),)
	-@$(MAKE) -s -C $(NCCL_ON_CPU) OUT=$(abspath $(BUILD))/nccl-on-cpu
endif

bench: deps-bench
	@$(MAKE) $(SUBMAKE_FLAGS) bench-programs
	@$(PYTHON) -m bench --build $(BUILD) $(BENCH_FLAGS)

# `make bench-training BENCH_FLAGS=...` measures PyTorch training; docs/training-benchmarks.md lists the flags.
.PHONY: bench-training
bench-training: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) venv
	@$(PYTHON) -m bench.training --build $(BUILD) $(BENCH_FLAGS)

# `make bench-model BENCH_FLAGS=...` checks the scaling model against real runs; docs/model-benchmarks.md has the method.
.PHONY: bench-model
bench-model: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) venv
	@$(PYTHON) -m bench.model --build $(BUILD) $(BENCH_FLAGS)

# `make bench-pipeline BENCH_FLAGS=...` measures pipelines beside PyTorch's; docs/pipeline-benchmarks.md has the method.
.PHONY: bench-pipeline
bench-pipeline: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) venv
	@$(PYTHON) -m bench.pipeline --build $(BUILD) $(BENCH_FLAGS)
