# make test              every GoogleTest program and every pytest file, on sampled counts and sizes
# make test-full         the same on the full counts and sizes
# make test-sanitizers   the GoogleTest programs under ASan and UBSan, then under TSan
# Each test program's output is kept in $(BUILD)/test-logs.
PYTEST_FILES = $(sort $(shell find tests -name 'test_*.py'))

# Seconds for one program or file.
TEST_DEADLINE ?= $(if $(TEST_FULL),2400,$(if $(SANITIZE),1200,900))
RUN_TESTS = tools/run_tests.py --build $(BUILD) --deadline $(TEST_DEADLINE)

.PHONY: test test-full test-sanitizers test-asan test-tsan training-venv run-tests run-sanitized-tests
test: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) run-tests

test-full: deps-test
	@TEST_FULL=1 $(MAKE) $(SUBMAKE_FLAGS) run-tests

# PyTorch is installed, and its extensions compiled, beside the rest of the build.
training-venv: deps-training cli
	@$(MAKE) $(SUBMAKE_FLAGS) fill-venv

run-tests: training-venv all test-programs
	@$(VENV_PYTHON) $(RUN_TESTS) --two-at-once $(TEST_PROGRAMS) $(PYTEST_FILES)

# One after the other, since tests that share the cores are slow, and the second even if the first fails.
test-sanitizers:
	@$(MAKE) $(SUBMAKE_FLAGS) test-asan; first=$$?; $(MAKE) $(SUBMAKE_FLAGS) test-tsan && exit $$first

test-asan: SANITIZERS := address,undefined
test-tsan: SANITIZERS := thread
test-asan test-tsan: test-%: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) run-sanitized-tests BUILD=$(BUILD)/$* SANITIZE=$(SANITIZERS) PYTHON=$(PYTHON)

# GCC 12's sanitizers cannot place their shadow memory where the kernel randomises addresses widely.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

run-sanitized-tests: export UBSAN_OPTIONS ?= print_stacktrace=1
run-sanitized-tests: export TSAN_OPTIONS ?= halt_on_error=1
run-sanitized-tests: library test-programs
	@$(FIXED_ADDRESSES) $(PYTHON) $(RUN_TESTS) $(TEST_PROGRAMS)
