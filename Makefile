# The program and its library. Other goals are in mk/ and in the rules.mk files beside their code.
VERSION := 0.1.0
BUILD ?= build

ifeq ($(origin CC),default)
CC := $(CROSS_COMPILE)gcc
endif
ifeq ($(origin AR),default)
AR := $(CROSS_COMPILE)ar
endif
PKG_CONFIG ?= pkg-config
ifdef SYSROOT
PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/$(CROSS_COMPILE:-=)/pkgconfig $(PKG_CONFIG)
TARGET_FLAGS += --sysroot=$(SYSROOT)
endif
ifdef SANITIZE
TARGET_FLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif

CFLAGS ?= -O2 -g
LIBRARIES := libdw libelf liburing libunwind-ptrace libunwind-generic capstone zlib libdeflate \
	liblzma libzstd
# A runtime is a folder of interp/ whose runtime.c defines usp_runtime_FOLDER.
RUNTIME_SOURCES := $(sort $(wildcard interp/*/runtime.c))
ALL_CPPFLAGS = -D_GNU_SOURCE -DUSP_VERSION='"$(VERSION)"' -Iinclude -I$(BUILD)/generated \
	-D'USP_RUNTIMES(X)=$(patsubst interp/%/runtime.c,X(%),$(RUNTIME_SOURCES))' $(CPPFLAGS)
ALL_CFLAGS = -std=gnu17 -pthread -Wall -Wextra -Wshadow -Wmissing-prototypes $(WERROR) \
	$(TARGET_FLAGS) $(CFLAGS)
# Expanded late, so that `make deps` can install the libraries first.
ALL_LDLIBS = -Wl,--as-needed $(shell $(PKG_CONFIG) $(PKG_CONFIG_FLAGS) --libs $(LIBRARIES)) \
	-liberty -lm $(LDLIBS)

FOLDERS := base target unwind interp symbolize profile collector
LIB_SOURCES := $(wildcard $(FOLDERS:=/*.c) $(FOLDERS:=/*/*.c))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(BUILD)/%.o)
TOOL_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tools/*.c))
# With `deps` among the goals, whatever depends on this waits for it, also under -j.
AFTER_DEPS := $(filter deps,$(MAKECMDGOALS))

.PHONY: all clean
all: $(BUILD)/unspool

$(BUILD)/unspool: $(TOOL_OBJECTS) $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

$(BUILD)/libunspool.a: $(LIB_OBJECTS)
	rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/%.o: %.c | $(AFTER_DEPS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/interp/detect.o: $(RUNTIME_SOURCES)

clean:
	rm -rf $(BUILD)

include $(wildcard mk/*.mk */rules.mk */*/rules.mk)
-include $(LIB_OBJECTS:.o=.d) $(TOOL_OBJECTS:.o=.d)
.DELETE_ON_ERROR:
