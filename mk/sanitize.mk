# The tests marked `sanitize`, against instrumented builds.
PACKAGES_test-asan += $(PACKAGES_test) clang libclang-rt-dev
PACKAGES_test-tsan += $(PACKAGES_test) clang libclang-rt-dev
# The fuzzers share this build.
ASAN_MAKE = $(MAKE) BUILD=$(BUILD)/asan CC=clang CFLAGS='-O1 -g' \
	SANITIZE=address,undefined,fuzzer-no-link

.PHONY: test-asan test-tsan test-sanitized
test-asan: | $(AFTER_DEPS)
	+$(ASAN_MAKE) test-sanitized

test-tsan: | $(AFTER_DEPS)
	$(MAKE) BUILD=$(BUILD)/tsan CC=clang CFLAGS='-O1 -g' SANITIZE=thread test-sanitized

test-sanitized: test-programs
	$(PYTEST) -m 'sanitize and not runtimes and not long_hold' $(TESTS)
