# How sources become objects. Every object is position-independent, so that tests link what the library links.
OPTIMIZE ?= $(if $(SANITIZE),-O1,-O2)
CCACHE ?= $(shell command -v ccache)
# With a base_dir, ccache makes the targets in dependency files relative, and make no longer knows them.
export CCACHE_BASEDIR :=
WARNINGS ?= -Wall -Wextra -Wshadow -Werror
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
COMMON_FLAGS = $(OPTIMIZE) -g1 -fPIC -pthread -fvisibility=hidden $(WARNINGS) $(SANITIZER_FLAGS) -I. -Iinclude
# Contraction would make the bits of a sum depend on the instruction set.
ALL_CXXFLAGS = -std=c++20 $(COMMON_FLAGS) -fvisibility-inlines-hidden -ffp-contract=off $(FILE_FLAGS) $(CXXFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZER_FLAGS) $(LDFLAGS)

sources_in = $(sort $(shell find $(1) -name '*.cc' 2>/dev/null))
objects_of = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

$(BUILD)/obj/%.o: %.cc mk/compile.mk
	@mkdir -p $(@D)
	@echo "  CXX  $<"
	@$(CCACHE) $(CXX) $(ALL_CXXFLAGS) -MMD -MP -MT $@ -c $< -o $@

$(BUILD)/obj/%.o: %.c mk/compile.mk
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CCACHE) $(CC) -std=c11 $(COMMON_FLAGS) $(FILE_FLAGS) $(CFLAGS) -MMD -MP -MT $@ -c $< -o $@

# The recipe of a program. LIBS holds its extra libraries.
define link_program
@mkdir -p $(@D)
@echo "  LD   $@"
@$(CXX) $(ALL_LDFLAGS) $(filter %.o %.a,$^) $(LIBS) -ldl -o $@
endef

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
