PACKAGES_test += erlang-base erlang-dev elixir binutils
PACKAGES_lint += erlang-dev
TIDY_FLAGS += -isystem /usr/lib/erlang/usr/include
