PACKAGES_test += python3-dev python3-venv python3-numpy python3-greenlet gunicorn binutils \
	libexpat1-dev
PACKAGES_test-runtimes += $(PACKAGES_layouts-cpython)
PACKAGES_lint += python3-dev
TIDY_FLAGS += -isystem /usr/include/python3.11
