# `make deps GOAL...` installs PACKAGES_all and each PACKAGES_GOAL, where they are missing.
# DEPS_FOR names more goals without running them.
PACKAGES_all += gcc libc6-dev pkgconf libelf-dev libdw-dev liburing-dev libunwind-dev \
	libiberty-dev libcapstone-dev zlib1g-dev libdeflate-dev liblzma-dev libzstd-dev libdebuginfod-dev

.PHONY: deps
deps:
	@mk/install-packages $(sort $(foreach goal,all $(MAKECMDGOALS) $(DEPS_FOR),$(PACKAGES_$(goal))))
