# `make layouts-cpython HEADERS=.../include/python3.N` writes that version's table of offsets.
PACKAGES_layouts-cpython += python3 $(if $(filter x86_64,$(shell uname -m)), \
	gcc-aarch64-linux-gnu libc6-dev-arm64-cross,gcc-x86-64-linux-gnu libc6-dev-amd64-cross)

.PHONY: layouts-cpython
layouts-cpython: | $(AFTER_DEPS)
	$(PYTHON) tools/layouts/cpython.py $(HEADERS)
