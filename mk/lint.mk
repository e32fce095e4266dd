# `make lint` checks the whole tree; FILES='...' narrows it. `make format` rewrites the C files.
PACKAGES_lint += git clang clang-format clang-tidy flake8 mypy shellcheck
FILES ?= $(shell git ls-files --cached --others --exclude-standard)
C_FILES = $(filter %.c %.h %.cc,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))
SHELL_FILES = $(shell grep -lIE '^\#(!/bin/(ba)?sh| shellcheck shell=)' $(FILES) /dev/null)
run_on = $(if $(2),$(1) $(2))

.PHONY: format lint lint-format lint-tidy lint-scripts lint-includes
format:
	@$(call run_on,clang-format -i,$(C_FILES))

lint: lint-format lint-tidy lint-scripts lint-includes

lint-includes: | $(AFTER_DEPS)
	@$(PYTHON) tools/check_includes.py $(C_FILES)

lint-format: | $(AFTER_DEPS)
	@$(call run_on,clang-format --dry-run -Werror,$(C_FILES))

# TIDY_FLAGS names the headers that test workloads need, such as an interpreter's.
lint-tidy: $(BUILD)/unspool
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -r -P "$$(nproc)" -I{} \
		clang-tidy --quiet {} -- -std=gnu17 -fno-caret-diagnostics $(ALL_CPPFLAGS) $(TIDY_FLAGS)
	@printf '%s\n' $(filter %.cc,$(C_FILES)) | xargs -r -P "$$(nproc)" -I{} \
		clang-tidy --quiet {} -- -std=gnu++17 -fno-caret-diagnostics $(TIDY_FLAGS)

lint-scripts: | $(AFTER_DEPS)
	@$(call run_on,$(PYTHON) -m flake8,$(PYTHON_FILES))
	@$(call run_on,$(PYTHON) -m mypy --cache-dir=$(BUILD)/mypy,$(filter-out tests/%,$(PYTHON_FILES)))
	@$(call run_on,shellcheck,$(SHELL_FILES))
