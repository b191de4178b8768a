# A CUDA runtime on top of the stand-in driver, which gives PyTorch real CUDA tensors (tests/python/fake_gpu.py).
FAKE_CUDART := $(BUILD)/tests/fake-cuda/libfake-cudart.so

$(FAKE_CUDART): private LIBS = -shared -Wl,-z,defs $(FAKE_CUDA) -Wl,-rpath,'$$ORIGIN'
$(FAKE_CUDART): $(call objects_of,$(call sources_in,tests/fake_cudart)) | $(FAKE_CUDA)
	$(link_program)

.PHONY: fake-cudart
fake-cudart: $(FAKE_CUDART)
run-tests: fake-cudart
