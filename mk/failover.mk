# The job whose rails bench/cuts cuts, for tests/failover and for `make bench`.
$(BUILD)/bench/rounds: private LIBS = $(LINK_LIBRARY)
$(BUILD)/bench/rounds: $(BUILD)/obj/bench/programs/rounds.o $(BENCH_START) | library
	$(link_program)

run-tests bench-programs: $(BUILD)/bench/rounds
