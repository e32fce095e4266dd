PACKAGES_test += python3-dev python3-numpy python3-greenlet gunicorn binutils
TIDY_FLAGS += -isystem /usr/include/python3.11
