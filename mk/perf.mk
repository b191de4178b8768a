# The programs of nccl-tests, as $(BUILD)/bin/NAME_perf$(NAME_SUFFIX): one implementation, and a main for each.
PERF_COLLECTIVES := all_reduce reduce broadcast all_gather gather reduce_scatter scatter alltoall alltoallv \
  sendrecv hypercube
PERF_PROGRAMS := $(PERF_COLLECTIVES:%=$(BUILD)/bin/%_perf$(NAME_SUFFIX))
PERF_OBJECTS := $(call objects_of,$(filter-out perf/main.cc,$(call sources_in,perf))) $(KERNELS_OBJECTS)

$(BUILD)/obj/perf/main/%.o: perf/main.cc perf/program.h mk/compile.mk
	@mkdir -p $(@D)
	@$(CCACHE) $(CXX) $(ALL_CXXFLAGS) -DPERF_COLLECTIVE='"$*"' -c $< -o $@

$(PERF_PROGRAMS): private LIBS += $(LINK_LIBRARY)
$(PERF_PROGRAMS): $(BUILD)/bin/%_perf$(NAME_SUFFIX): $(BUILD)/obj/perf/main/%.o $(PERF_OBJECTS) | $(LIBRARY) $(LIBRARY_LINKS)
	$(link_program)

.PHONY: perf
perf: $(PERF_PROGRAMS)
all: perf
