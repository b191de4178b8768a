# The layers, each with those below it, and the one shared library that holds them all.
BASE_OBJECTS := $(call objects_of,$(call sources_in,base))
KERNELS_OBJECTS := $(call objects_of,$(call sources_in,kernels)) $(BASE_OBJECTS)
NET_OBJECTS := $(call objects_of,$(call sources_in,net)) $(BASE_OBJECTS)
COLLECTIVES_OBJECTS := $(sort $(call objects_of,$(call sources_in,collectives)) $(KERNELS_OBJECTS) $(NET_OBJECTS))
PLUGIN_OBJECTS := $(call objects_of,$(call sources_in,plugin)) $(COLLECTIVES_OBJECTS)

# A small all-reduce passes through a dozen files of these two layers, and is a tenth faster if they are inlined.
ifeq ($(SANITIZE),)
$(BUILD)/obj/net/%.o $(BUILD)/obj/collectives/%.o: FILE_FLAGS += -flto -O3 --param max-inline-insns-auto=120 --param max-inline-insns-single=300
$(call objects_of,$(call sources_in,net collectives)): mk/library.mk
ALL_LDFLAGS += -flto=auto
endif

LIBRARY := $(BUILD)/lib/libnccl-net-sennit.so
LIBRARY_LINKS := $(addprefix $(BUILD)/lib/,libsennit.so $(foreach kind,tuner env profiler,libnccl-$(kind)-sennit.so))
# What a program in $(BUILD)/bin or $(BUILD)/tests adds to LIBS to use the library.
LINK_LIBRARY := -L$(BUILD)/lib -lnccl-net-sennit -Wl,-rpath,'$$ORIGIN/../lib'

# nodelete: NCCL unloads its plugins, and no thread or exit handler may be left running unmapped code.
$(LIBRARY): $(PLUGIN_OBJECTS) mk/exports.map
	@mkdir -p $(@D)
	@echo "  LD   $@"
	@$(CXX) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F) -Wl,-z,nodelete -Wl,-z,defs \
	  -Wl,--version-script=mk/exports.map $(PLUGIN_OBJECTS) -ldl -o $@

$(LIBRARY_LINKS): | $(LIBRARY)
	@ln -sf $(notdir $(LIBRARY)) $@

.PHONY: library
library: $(LIBRARY) $(LIBRARY_LINKS)
all: library
