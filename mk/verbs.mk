# A libibverbs that needs no device (tests/fake_verbs/control.h), and the suite that runs the verbs transport over it.
FAKE_VERBS := $(BUILD)/tests/fake-verbs/libibverbs.so.1
# What a program in a folder of $(BUILD) adds to LIBS, so that sennit's dlopen finds the fake already loaded.
LINK_FAKE_VERBS := -Wl,--push-state,--no-as-needed $(FAKE_VERBS) -Wl,--pop-state -Wl,-rpath,'$$ORIGIN/../tests/fake-verbs'

$(FAKE_VERBS): private LIBS = -shared -Wl,-soname,$(@F) -Wl,-z,nodelete -Wl,-z,defs
$(FAKE_VERBS): $(call objects_of,$(call sources_in,tests/fake_verbs))
	$(link_program)

.PHONY: fake-verbs
fake-verbs: $(FAKE_VERBS)
run-tests: fake-verbs

$(eval $(call suite,verbs,$(call objects_of,tests/net/transport_test.cc) $(NET_OBJECTS) | $(FAKE_VERBS)))
$(BUILD)/tests/verbs_test: LIBS += $(LINK_FAKE_VERBS)
test-programs: $(BUILD)/tests/verbs_test
