PACKAGES_test += time
