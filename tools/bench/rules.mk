# `make bench` prints the tables of docs/performance.md. BENCH='names' picks among them.
PACKAGES_bench += python3 time linux-perf g++ ruby luajit erlang-base erlang-dev
# The servers' own packages would start services. redis-tools holds Redis itself, and
# suite/servers.py unpacks PostgreSQL in the scratch folder; the others here are its libraries.
PACKAGES_bench += redis-tools libpq5 libicu-dev libxml2 tzdata
BENCH_SOURCES := $(wildcard tools/bench/probes/*.c tools/bench/workloads/*.c)
BENCH_PROGRAMS := $(BENCH_SOURCES:%.c=$(BUILD)/%)
BENCH_BUILT := $(BUILD)/tools/bench/workloads

$(BENCH_PROGRAMS): $(BUILD)/%: %.c $(wildcard tools/bench/*/*.h) | $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(ALL_CFLAGS) -o $@ $<

$(BENCH_BUILT)/kernel_time_fp: tools/bench/workloads/kernel_time.c $(BENCH_BUILT)/kernel_time
	$(CC) -D_GNU_SOURCE $(ALL_CFLAGS) -fno-omit-frame-pointer -o $@ $<

$(BENCH_BUILT)/cpu_clock.so: tools/bench/nifs/cpu_clock.c | $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -isystem /usr/lib/erlang/usr/include -shared -fPIC -o $@ $<

.PHONY: bench bench-programs
bench-programs: $(BENCH_PROGRAMS) $(BENCH_BUILT)/kernel_time_fp $(BENCH_BUILT)/cpu_clock.so

bench: $(BUILD)/unspool bench-programs
	@PYTHONPATH=tools/bench $(PYTHON) -B -m suite $(BUILD) $(BENCH)
