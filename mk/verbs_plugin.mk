# NCCL's tables over the fake libibverbs, driven by the contract suite's rig.
CONTRACT_RIG := $(call objects_of,$(filter-out %/suites.cc,$(call sources_in,tests/contract/rig)))

$(eval $(call suite,plugin_rdma,$(CONTRACT_RIG) | library $(FAKE_VERBS) $(FAKE_CUDA)))
$(BUILD)/tests/plugin_rdma_test: private LIBS += $(LINK_FAKE_VERBS) -rdynamic
test-programs: $(BUILD)/tests/plugin_rdma_test

# The stand-in driver's own suite, with GPUDirect between the two stand-ins.
$(eval $(call suite,driver,$(KERNELS_OBJECTS) | $(FAKE_CUDA) $(FAKE_VERBS)))
$(BUILD)/tests/driver_test: private LIBS += $(LINK_FAKE_CUDA) $(LINK_FAKE_VERBS)
test-programs: $(BUILD)/tests/driver_test
