PACKAGES_test += ruby puma ruby-rack
PACKAGES_test-runtimes += binutils
