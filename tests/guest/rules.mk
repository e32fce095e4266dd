# The tests marked `guest`, on real kernels under emulation. GUEST_TESTS=short picks a few.
GUEST_PACKAGES := python3 python3-pytest python3-pytest-timeout python3-dev erlang-dev \
	cpio kmod e2fsprogs debian-archive-keyring
PACKAGES_test-arm64 += $(GUEST_PACKAGES) qemu-system-arm gcc-aarch64-linux-gnu libc6-dev-arm64-cross
PACKAGES_test-old-kernel += $(GUEST_PACKAGES) qemu-system-x86
GUEST_MARKS = (guest or guest_only)$(if $(filter short,$(GUEST_TESTS)), and not guest_long)
GUEST_PYTEST = $(PYTEST) --timeout=900 -m '$(GUEST_MARKS)' $(TESTS)

.PHONY: test-arm64 test-old-kernel
test-arm64: | $(AFTER_DEPS)
	root=$$($(PYTHON) -B tests/guest/image.py arm64) && $(MAKE) BUILD=$(BUILD)/arm64 \
		CROSS_COMPILE=aarch64-linux-gnu- SYSROOT="$$root" run-in-arm64

test-old-kernel: run-in-old-kernel

run-in-%: $(BUILD)/unspool
	UNSPOOL_GUEST=$* $(GUEST_PYTEST)
