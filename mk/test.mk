# Debian's Python, which is the one that has pytest. TESTS narrows a run: TESTS='tests/ruby -k fiber'.
PYTHON ?= /usr/bin/python3
PYTEST = UNSPOOL_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest
PACKAGES_test += python3 python3-pytest python3-pytest-timeout
PACKAGES_test-runtimes += $(PACKAGES_test)

# Each tests/unit/test_*.c is a program; the other C files there serve them all.
UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c)))
UNIT_PROGRAMS := $(UNIT_SOURCES:%.c=$(BUILD)/%)

$(UNIT_PROGRAMS): %: %.o $(UNIT_SUPPORT) $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

.PHONY: test-programs test test-runtimes
test-programs: $(BUILD)/unspool $(UNIT_PROGRAMS)

test: test-programs
	$(PYTEST) -m 'not runtimes and not guest_only' $(TESTS)

test-runtimes: test-programs
	$(PYTEST) -m runtimes $(TESTS)

-include $(UNIT_PROGRAMS:=.d) $(UNIT_SUPPORT:.o=.d)
