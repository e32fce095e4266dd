PACKAGES_test += golang-go tmux util-linux
