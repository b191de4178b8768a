# The CUDA kernels, which the library embeds as one fatbin.
#   NVCC=PATH          the compiler; by default what tools/find-nvcc finds. Empty: build without kernels
#   CUDA_IMAGE=FILE    embed a fatbin that was built elsewhere, from the same sources
# The sanitizers' builds inherit the folder, and so share the fatbin.
export CUDA_BUILD ?= $(BUILD)/cuda
ifeq ($(origin NVCC),undefined)
NVCC := $(if $(filter tidy-objects,$(MAKECMDGOALS)),,$(shell tools/find-nvcc $(CUDA_BUILD)))
endif

ifneq ($(NVCC),)
NVCC_VERSION := $(shell $(NVCC) --version | sed -n 's/.*, V//p')
ifeq ($(NVCC_VERSION),)
$(error NVCC=$(NVCC) does not run, or is not nvcc. To build without CUDA kernels, run: make NVCC=)
endif
CUDA_IMAGE ?= $(CUDA_BUILD)/$(NVCC_VERSION)/kernels.fatbin
$(CUDA_BUILD)/$(NVCC_VERSION)/kernels.fatbin: kernels/cuda/kernels.cu tools/compile-cuda kernels/element.h kernels/types.h \
    $(patsubst %,kernels/cuda/%.h,access catalog codec convert copy reduce)
	@echo "  NVCC $<"
	@tools/compile-cuda $(NVCC) $< $@
endif

# This file changes when the image's name does, as it does when an nvcc is installed.
CUDA_IMAGE_NAME := $(BUILD)/obj/kernels/cuda/image.name
name_cuda_image = mkdir -p $(dir $(CUDA_IMAGE_NAME)) && echo '$(CUDA_IMAGE)' >$(CUDA_IMAGE_NAME)
ifneq ($(wildcard $(CUDA_IMAGE_NAME)),)
ifneq ($(file <$(CUDA_IMAGE_NAME)),$(CUDA_IMAGE))
$(shell $(name_cuda_image))
endif
endif
$(CUDA_IMAGE_NAME):
	@$(name_cuda_image)

# ccache cannot see what the assembler includes.
$(BUILD)/obj/kernels/cuda/image.o: private CCACHE :=
$(BUILD)/obj/kernels/cuda/image.o: private FILE_FLAGS += $(if $(CUDA_IMAGE),-DSENNIT_CUDA_IMAGE='"$(CUDA_IMAGE)"')
$(BUILD)/obj/kernels/cuda/image.o: $(CUDA_IMAGE) $(CUDA_IMAGE_NAME)

.PHONY: no-cuda-kernels
no-cuda-kernels: library
	@echo "Built without CUDA kernels: there is no nvcc of CUDA 12 or later. GPU buffers need them; run make deps-cuda, then make."
all: $(if $(CUDA_IMAGE),,no-cuda-kernels)

# The kernels' per-thread code, compiled for the CPU.
CUDA_ON_CPU_OBJECTS := $(call objects_of,$(call sources_in,tests/cuda_on_cpu))
CUDA_CHECKS := $(call objects_of,$(addprefix tests/cuda_kernels/,rig.cc reductions.cc conversions.cc copies.cc checks.cc) \
  tests/kernels/trial.cc tests/kernels/reference.cc) $(KERNELS_OBJECTS)

# This program has ASan in every build. It has one thread, so TSan's build leaves it out. Without PIE, ASan finds room
# for its heap however widely addresses are randomised.
CUDA_KERNELS_TEST := $(BUILD)/tests/cuda_kernels_test
ALWAYS_SANITIZED := $(if $(SANITIZE),,-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
TEST_PROGRAMS += $(if $(findstring thread,$(SANITIZE)),,$(CUDA_KERNELS_TEST))
$(BUILD)/obj/tests/cuda_on_cpu/sanitized.o: tests/cuda_on_cpu/emulator.cc mk/compile.mk
	@mkdir -p $(@D)
	@echo "  CXX  $< (ASan)"
	@$(CCACHE) $(CXX) $(ALL_CXXFLAGS) $(ALWAYS_SANITIZED) -MMD -MP -MT $@ -c $< -o $@
$(CUDA_KERNELS_TEST): private LIBS += -no-pie $(ALWAYS_SANITIZED) -lgtest -lgtest_main
$(CUDA_KERNELS_TEST): $(call objects_of,tests/cuda_kernels/cpu_test.cc) $(CUDA_CHECKS) \
    $(if $(SANITIZE),$(CUDA_ON_CPU_OBJECTS),$(BUILD)/obj/tests/cuda_on_cpu/sanitized.o)
	$(link_program)

TEST_PROGRAMS += $(BUILD)/tests/cuda_launcher_test
$(BUILD)/tests/cuda_launcher_test: private LIBS += $(LINK_FAKE_CUDA) -lgtest -lgtest_main
$(BUILD)/tests/cuda_launcher_test: $(call objects_of,tests/cuda_kernels/launcher_test.cc) $(KERNELS_OBJECTS) | fake-cuda
	$(link_program)

# The programs for a GPU.
GPU_KERNELS_CHECK := $(BUILD)/tests/gpu_kernels
GPU_KERNELS_BENCH := $(BUILD)/bench/gpu_kernels
$(GPU_KERNELS_CHECK): $(call objects_of,tests/cuda_kernels/gpu_main.cc bench/gpu_program.cc) $(CUDA_CHECKS)
	$(link_program)
$(GPU_KERNELS_BENCH): $(call objects_of,bench/gpu_kernels.cc bench/gpu_program.cc) $(KERNELS_OBJECTS)
	$(link_program)
run-tests: $(GPU_KERNELS_CHECK) $(GPU_KERNELS_BENCH) fake-cuda
