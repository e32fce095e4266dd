PACKAGES_test += binutils clang debuginfod dwz g++ iproute2 lld mold nodejs rustc util-linux xz-utils

test-programs: $(BUILD)/tests/names/name_addresses
$(BUILD)/tests/names/name_addresses: %: %.o $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

-include $(BUILD)/tests/names/name_addresses.d
