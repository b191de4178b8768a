# make fuzz   the parsers' fuzz tests under ASan and UBSan, on fresh seeds; `make test` runs them briefly, on fixed ones
#   FUZZ_SECONDS=N   for each test
#   FUZZ_SEED=N      the first seed
$(BUILD)/tests/fuzz_test: private LIBS += $(LINK_FAKE_VERBS)

.PHONY: fuzz
fuzz: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/asan/tests/fuzz_test BUILD=$(BUILD)/asan SANITIZE=address,undefined
	@FUZZ_SECONDS=$(or $(FUZZ_SECONDS),30) FUZZ_SEED=$(or $(FUZZ_SEED),$$(date +%s%N)) UBSAN_OPTIONS=print_stacktrace=1 \
	  $(FIXED_ADDRESSES) $(BUILD)/asan/tests/fuzz_test
