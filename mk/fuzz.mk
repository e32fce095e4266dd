# `make fuzz` runs each tests/fuzz/fuzz_NAME.c for FUZZ_SECONDS, from the inputs in
# tests/fuzz/fixtures/NAME. FUZZERS='NAME...' narrows it.
PACKAGES_fuzz += clang libclang-rt-dev
FUZZ_SECONDS ?= 30
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: fuzz
fuzz: | $(AFTER_DEPS)
	+$(ASAN_MAKE) $(FUZZERS:%=run-fuzzer-%)

.PRECIOUS: $(BUILD)/tests/fuzz/fuzz_% $(BUILD)/%.o
$(BUILD)/tests/fuzz/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

run-fuzzer-%: $(BUILD)/tests/fuzz/fuzz_%
	@mkdir -p $<.corpus
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$<. $<.corpus \
		$(wildcard tests/fuzz/fixtures/$*) >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "fuzz $*: $$(tail -n 1 $<.log)"

-include $(wildcard $(BUILD)/tests/fuzz/*.d)
