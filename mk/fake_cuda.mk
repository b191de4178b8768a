# A CUDA driver that needs no GPU (tests/fake_cuda/control.h).
FAKE_CUDA := $(BUILD)/tests/fake-cuda/libcuda.so.1
# What a program in a folder of $(BUILD) adds to LIBS, so that sennit's dlopen finds the stand-in already loaded.
LINK_FAKE_CUDA := -Wl,--push-state,--no-as-needed $(FAKE_CUDA) -Wl,--pop-state -Wl,-rpath,'$$ORIGIN/../tests/fake-cuda'

$(FAKE_CUDA): private LIBS = -shared -Wl,-soname,$(@F) -Wl,-z,nodelete -Wl,-z,defs -Wl,-Bsymbolic-functions
$(FAKE_CUDA): $(call objects_of,$(call sources_in,tests/fake_cuda)) $(CUDA_ON_CPU_OBJECTS)
	$(link_program)

.PHONY: fake-cuda
fake-cuda: $(FAKE_CUDA)
run-tests: fake-cuda
