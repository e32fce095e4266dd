PACKAGES_test += binutils clang debuginfod dwz g++ gfortran iproute2 lld llvm mold nodejs rustc util-linux xz-utils

test-programs: $(BUILD)/tests/names/name_addresses
$(BUILD)/tests/names/name_addresses: %: %.o $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

-include $(BUILD)/tests/names/name_addresses.d

# Small real libraries for the fuzzer of modules to start from.
PACKAGES_fuzz += llvm
MODULE_SEEDS := $(BUILD)/tests/fuzz/fuzz_module.corpus
SEED_FLAGS := -O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro
run-fuzzer-module: $(MODULE_SEEDS)/c $(MODULE_SEEDS)/c++ $(MODULE_SEEDS)/split-4 \
	$(MODULE_SEEDS)/split-5
$(MODULE_SEEDS)/c: tests/names/workloads/inlined.c
	@mkdir -p $(@D)
	gcc $(SEED_FLAGS) -gdwarf-5 -o $@ $<
$(MODULE_SEEDS)/c++: tests/names/workloads/shop.cc
	@mkdir -p $(@D)
	clang $(SEED_FLAGS) -gdwarf-4 -o $@ $<
$(MODULE_SEEDS)/split-%: tests/names/workloads/shop.cc
	@mkdir -p $(@D)
	clang -O2 -fPIC -gdwarf-$* -gsplit-dwarf -c -o $@.o $<
	clang $(SEED_FLAGS) -o $@ $@.o
	llvm-dwp -o $@.dwp $@.dwo
	cat $@.dwp >>$@
	rm $@.o $@.dwo $@.dwp
