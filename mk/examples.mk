# examples/NAME.c becomes $(BUILD)/bin/NAME_example.
EXAMPLES := $(patsubst examples/%.c,$(BUILD)/bin/%_example,$(wildcard examples/*.c))

$(EXAMPLES): LIBS += $(LINK_LIBRARY)
$(EXAMPLES): $(BUILD)/bin/%_example: $(BUILD)/obj/examples/%.o | $(LIBRARY)
	$(link_program)

all: $(EXAMPLES)
