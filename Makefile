# Plain `make` builds the library and the programs. Each file in mk/ adds one part of the project.
#   BUILD=DIR                      where outputs go
#   SANITIZE=address,undefined     or thread; give each its own BUILD
BUILD ?= build
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SUFFIXES:
ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(shell nproc)
endif

# These build in a second make, which must not run beside another goal's.
OF_TWO_STEPS := venv test test-full demo bench bench-training bench-model bench-pipeline bench-sharing lint fuzz soak wheel
ifneq ($(and $(word 2,$(MAKECMDGOALS)),$(filter $(OF_TWO_STEPS),$(MAKECMDGOALS))),)
.NOTPARALLEL:
endif

include mk/compile.mk mk/library.mk
include $(filter-out mk/compile.mk mk/library.mk,$(sort $(wildcard mk/*.mk)))

.PHONY: all clean
clean:
	rm -rf $(BUILD)
