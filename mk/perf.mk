# The programs of nccl-tests, as $(BUILD)/bin/NAME_perf$(NAME_SUFFIX): one library, and a main for each that opens it.
PERF_COLLECTIVES := all_reduce reduce broadcast all_gather gather reduce_scatter scatter alltoall alltoallv \
  sendrecv hypercube
PERF_PROGRAMS := $(PERF_COLLECTIVES:%=$(BUILD)/bin/%_perf$(NAME_SUFFIX))
PERF_LIBRARY := $(BUILD)/lib/libsennit-perf.so
# It calls the CUDA driver itself, but leaves the CUDA kernels to the engine.
PERF_OBJECTS := $(call objects_of,$(filter-out perf/main.cc,$(call sources_in,perf)) kernels/cuda/driver.cc) \
  $(filter-out $(BUILD)/obj/kernels/cuda/%,$(KERNELS_OBJECTS))

$(BUILD)/obj/perf/main/%.o: perf/main.cc perf/program.h mk/compile.mk
	@mkdir -p $(@D)
	@$(CCACHE) $(CXX) $(ALL_CXXFLAGS) -DPERF_COLLECTIVE='"$*"' -c $< -o $@

$(PERF_LIBRARY): private LIBS += -shared -Wl,-z,defs -Wl,--version-script=mk/exports.map $(LINK_LIBRARY)
$(PERF_LIBRARY): $(PERF_OBJECTS) mk/exports.map | $(LIBRARY) $(LIBRARY_LINKS)
	$(link_program)

# A sanitizer intercepts dlopen, and then only the older kind of search path reaches it.
$(PERF_PROGRAMS): private LIBS += $(if $(SANITIZE),-Xlinker --disable-new-dtags) -Wl,-rpath,'$$ORIGIN/../lib'
$(PERF_PROGRAMS): $(BUILD)/bin/%_perf$(NAME_SUFFIX): $(BUILD)/obj/perf/main/%.o | $(PERF_LIBRARY)
	$(link_program)

.PHONY: perf
perf: $(PERF_PROGRAMS)
all: perf

# What tests/perf runs the programs against: a new and an old NCCL over the stand-in driver, and a plugin of each version.
STAND_INS := $(BUILD)/tests/stand-ins
STAND_IN_OBJECTS := $(BUILD)/obj/tests/perf/stand_ins
PERF_STAND_INS := $(addprefix $(STAND_INS)/,libnccl.so.2 old/libnccl.so.2 libspoiled-engine.so \
  $(foreach version,6 7 8 9 10 11 12,libnccl-net-v$(version).so))

$(STAND_INS)/libspoiled-engine.so: $(STAND_IN_OBJECTS)/spoiled_engine.o
$(filter %/libnccl.so.2,$(PERF_STAND_INS)): $(STAND_IN_OBJECTS)/nccl.o $(FAKE_CUDA)
$(STAND_INS)/old/libnccl.so.2: tests/perf/stand_ins/old_nccl.map
$(filter $(STAND_INS)/libnccl-net-%,$(PERF_STAND_INS)): %.so: $(STAND_IN_OBJECTS)/plugin.o %.map

$(STAND_INS)/libnccl-net-%.map:
	@mkdir -p $(@D)
	@echo '{ global: nccl*Plugin_$*; local: *; };' >$@

$(PERF_STAND_INS): | $(LIBRARY)
	@mkdir -p $(@D)
	@echo "  LD   $@"
	@$(CXX) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F) $(filter-out %.map,$^) \
	  $(patsubst %,-Xlinker --version-script=%,$(filter %.map,$^)) -Wl,--as-needed -L$(BUILD)/lib -lnccl-net-sennit \
	  -Wl,-rpath,$(abspath $(BUILD))/lib -ldl -o $@

.PHONY: perf-stand-ins
perf-stand-ins: $(PERF_STAND_INS)
run-tests: perf-stand-ins
