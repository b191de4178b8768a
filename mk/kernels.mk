# Only these two files may use instructions beyond the target's baseline. On other processors they are empty.
ifneq ($(filter x86_64-%,$(shell $(CXX) -dumpmachine)),)
$(BUILD)/obj/kernels/avx2.o: FILE_FLAGS += -mavx2 -mf16c
$(BUILD)/obj/kernels/avx512.o: FILE_FLAGS += -mavx512f -mavx512bw -mavx512dq -mavx512vl
endif
$(BUILD)/obj/kernels/avx2.o $(BUILD)/obj/kernels/avx512.o: mk/kernels.mk

$(BUILD)/bench/kernels: $(BUILD)/obj/bench/kernels.o $(KERNELS_OBJECTS)
	$(link_program)
