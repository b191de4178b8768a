# The engine on device buffers, and CollNet on the GPU, over the stand-in CUDA driver and the fake libibverbs.
JOB_RIG := $(call objects_of,$(addprefix tests/collectives/,job.cc trial.cc values.cc))
PEER_MEMORY := $(call objects_of,tests/plugin_rdma/peer_memory.cc)

$(eval $(call suite,device,$(JOB_RIG) $(PEER_MEMORY) $(COLLECTIVES_OBJECTS) | $(FAKE_CUDA) $(FAKE_VERBS)))
$(BUILD)/tests/device_test: private LIBS += $(LINK_FAKE_CUDA) $(LINK_FAKE_VERBS)

FAKE_HOST := $(call objects_of,tests/plugin_rdma/fake_host.cc) $(PEER_MEMORY)
$(eval $(call suite,plugin_gpu,$(CONTRACT_RIG) $(FAKE_HOST) | library $(FAKE_CUDA) $(FAKE_VERBS)))
$(BUILD)/tests/plugin_gpu_test: private LIBS += $(LINK_FAKE_CUDA) $(LINK_FAKE_VERBS) -rdynamic

test-programs: $(BUILD)/tests/device_test $(BUILD)/tests/plugin_gpu_test
