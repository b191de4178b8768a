# NCCL's tables over the fake libibverbs, driven by the contract suite's rig.
# sennit offers GPUDirect only where it finds a GPU driver, and an empty library is enough for that.
FAKE_GPU_DRIVER := $(BUILD)/tests/fake-gpu-driver/libcuda.so.1
CONTRACT_RIG := $(call objects_of,$(filter-out %/suites.cc,$(call sources_in,tests/contract/rig)))

$(FAKE_GPU_DRIVER):
	@mkdir -p $(@D)
	@$(CC) -shared -Wl,-soname,$(@F) -xc /dev/null -o $@

$(eval $(call suite,plugin_rdma,$(CONTRACT_RIG) | library $(FAKE_VERBS) $(FAKE_GPU_DRIVER)))
$(BUILD)/tests/plugin_rdma_test: private LIBS += $(LINK_FAKE_VERBS) -rdynamic
test-programs: $(BUILD)/tests/plugin_rdma_test
