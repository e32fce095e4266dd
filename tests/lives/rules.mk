PACKAGES_test += make mount util-linux
