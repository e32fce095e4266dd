# nginx itself is unpacked privately, by tests/harness/debian.py. These are its libraries.
PACKAGES_test += luajit libluajit-5.1-dev libcrypt1 libpcre2-8-0 openssl zlib1g
PACKAGES_test += $(if $(filter 12.%,$(file </etc/debian_version)),libpcre3)
PACKAGES_test-runtimes += libluajit-5.1-dev
PACKAGES_lint += libluajit-5.1-dev
