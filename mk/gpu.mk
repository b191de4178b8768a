# make gpu-bundle   one folder with all that gpu-test needs, to be copied to a machine that cannot build it
# make gpu-test     checks sennit on one GPU, from that folder, which it builds if it is missing or stale
#   GPU_REPORT=FILE        where the report goes
#   GPU_TEST_FLAGS='...'   docs/gpu.md lists them
GPU_BUNDLE := $(BUILD)/gpu-bundle
# It and a checkout must fit in 64 MiB together.
GPU_BUNDLE_MIB ?= 56
GPU_BUNDLE_PERF := $(foreach name,all_reduce all_gather reduce_scatter alltoall, \
  $(name)_perf=$(BUILD)/bin/$(name)_perf$(NAME_SUFFIX))

.PHONY: gpu-bundle gpu-test
gpu-bundle: cli perf $(GPU_KERNELS_CHECK) $(GPU_KERNELS_BENCH) $(if $(CUDA_IMAGE),,no-cuda-kernels)
	@python3 tests/gpu/make_bundle.py $(GPU_BUNDLE) --limit $(GPU_BUNDLE_MIB) $(if $(CUDA_IMAGE),--kernels $(CUDA_IMAGE)) \
	  --libraries $(LIBRARY) $(LIBRARY_LINKS) $(PERF_LIBRARY) \
	  --programs $(COMMAND) $(GPU_BUNDLE_PERF) kernels_check=$(GPU_KERNELS_CHECK) kernels_bench=$(GPU_KERNELS_BENCH)

# It does not depend on the bundle, since a copied checkout has new file times and may have no headers to build with.
gpu-test: $(CUDA_IMAGE_NAME) | $(filter gpu-bundle,$(MAKECMDGOALS))
	@python3 tests/gpu/run.py --build $(BUILD) $(if $(GPU_REPORT),--report '$(GPU_REPORT)') $(GPU_TEST_FLAGS)

run-tests: gpu-bundle
