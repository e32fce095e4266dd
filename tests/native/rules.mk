PACKAGES_test += binutils clang g++ libc6-arm64-cross golang-go lld mold musl-tools nodejs openssl perl \
	rustc sqlite3 xz-utils

NATIVE_PROGRAMS := $(patsubst %,$(BUILD)/tests/native/%,single_step against_libunwind against_cfi \
	against_libdw replay search)
test-programs: $(NATIVE_PROGRAMS)
$(NATIVE_PROGRAMS): %: %.o $(BUILD)/tests/native/tracee.o $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

-include $(wildcard $(BUILD)/tests/native/*.d)
