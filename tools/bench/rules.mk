# `make bench` prints the tables of docs/performance.md. BENCH='names' picks among them.
PACKAGES_bench += python3 time linux-perf g++ ruby luajit erlang-base
BENCH_SOURCES := $(wildcard tools/bench/probes/*.c tools/bench/workloads/*.c)
BENCH_PROGRAMS := $(BENCH_SOURCES:%.c=$(BUILD)/%)

$(BENCH_PROGRAMS): $(BUILD)/%: %.c tools/bench/probes/ring.h | $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(ALL_CFLAGS) -o $@ $<

.PHONY: bench
bench: $(BUILD)/unspool $(BENCH_PROGRAMS)
	@PYTHONPATH=tools/bench $(PYTHON) -B -m suite $(BUILD) $(BENCH)
