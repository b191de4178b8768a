# One GoogleTest program per folder of tests/: $(BUILD)/tests/NAME_test.
TEST_SUPPORT := $(call objects_of,$(call sources_in,tests/support))

# $(call suite,NAME,what it links or needs)
define suite
TEST_PROGRAMS += $(BUILD)/tests/$(1)_test
$(BUILD)/tests/$(1)_test: LIBS += -lgmock -lgtest -lgtest_main
$(BUILD)/tests/$(1)_test: $(call objects_of,$(call sources_in,tests/$(1))) $(TEST_SUPPORT) $(2)
	$$(link_program)
endef

$(eval $(call suite,base,$(BASE_OBJECTS)))
# These have one thread, so TSan's build leaves them out.
ifeq ($(findstring thread,$(SANITIZE)),)
$(eval $(call suite,kernels,$(KERNELS_OBJECTS)))
$(eval $(call suite,planner,$(call objects_of,$(call sources_in,collectives/algorithms)) $(BASE_OBJECTS)))
$(eval $(call suite,training,$(call objects_of,$(filter-out %/exports.cc,$(call sources_in,collectives/training))) $(BASE_OBJECTS)))
$(eval $(call suite,partition,$(call objects_of,$(filter-out %/exports.cc,$(call sources_in,collectives/pipeline))) $(BASE_OBJECTS)))
$(eval $(call suite,policy,$(SHARING_SIMULATION) $(BASE_OBJECTS)))
$(eval $(call suite,simulation,$(call objects_of,tests/collectives/trial.cc tests/collectives/values.cc) $(COLLECTIVES_OBJECTS)))
$(BUILD)/tests/simulation_test: LIBS += $(shell sed -n 's/.*__wrap_\(\w*\).*/-Wl,--wrap=\1/p' tests/simulation/system_calls.cc)
endif
$(eval $(call suite,net,$(NET_OBJECTS)))
$(eval $(call suite,arbiter,$(NET_OBJECTS)))
$(eval $(call suite,collectives,$(COLLECTIVES_OBJECTS)))
$(eval $(call suite,plugin,$(PLUGIN_OBJECTS)))
$(eval $(call suite,contract,| library))
# This one looks for errors of memory, not of order.
ifeq ($(findstring thread,$(SANITIZE)),)
$(eval $(call suite,fuzz,$(call objects_of,tests/verbs/watch.cc $(call sources_in,cli/top)) $(PLUGIN_OBJECTS) | fake-verbs))
endif

.PHONY: test-programs
test-programs: $(TEST_PROGRAMS)
