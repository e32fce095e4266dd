PREFIX ?= /usr/local
# The folder below share/ in which zsh looks; Debian's own packages use another.
ZSH_COMPLETIONS ?= zsh/site-functions
DEB_MAINTAINER ?= The unspool authors
SHARE = $(DESTDIR)$(PREFIX)/share
INSTALLED_PROGRAM = $(DESTDIR)$(PREFIX)/bin/unspool
INSTALLED_MANUAL = $(SHARE)/man/man1/unspool.1
INSTALLED_BASH = $(SHARE)/bash-completion/completions/unspool
INSTALLED_ZSH = $(SHARE)/$(ZSH_COMPLETIONS)/_unspool

PACKAGES_deb += dpkg-dev binutils
PACKAGES_static += libbz2-dev
PACKAGES_dist += git
PACKAGES_test += $(PACKAGES_deb) $(PACKAGES_static) $(PACKAGES_dist) man-db zsh

.PHONY: install uninstall deb static dist
install: $(BUILD)/unspool
	install -D -m 755 $< '$(INSTALLED_PROGRAM)'
	install -D -m 644 packaging/unspool.1 '$(INSTALLED_MANUAL)'
	install -D -m 644 packaging/completion.bash '$(INSTALLED_BASH)'
	install -D -m 644 packaging/completion.zsh '$(INSTALLED_ZSH)'

uninstall:
	rm -f '$(INSTALLED_PROGRAM)' '$(INSTALLED_MANUAL)' '$(INSTALLED_BASH)' '$(INSTALLED_ZSH)'

deb: $(BUILD)/unspool
	rm -rf $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/debian/unspool PREFIX=/usr \
		ZSH_COMPLETIONS=zsh/vendor-completions
	packaging/make-deb $(BUILD)/deb $(VERSION) '$(DEB_MAINTAINER)' $(BUILD)

static: $(BUILD)/unspool-static
$(BUILD)/unspool-static: PKG_CONFIG_FLAGS := --static
$(BUILD)/unspool-static: $(TOOL_OBJECTS) $(BUILD)/packaging/no_dlopen.o $(BUILD)/libunspool.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -static -s -Wl,--wrap=dlopen -o $@ $^ \
		-Wl,--start-group $(ALL_LDLIBS) -Wl,--end-group

ARCHIVE = $(BUILD)/unspool-$(VERSION).tar.gz
dist: | $(AFTER_DEPS)
	@mkdir -p $(BUILD)
ifneq ($(wildcard .git),)
	git archive --prefix=unspool-$(VERSION)/ -o $(ARCHIVE) HEAD
else
	tar -czf $(ARCHIVE) --exclude=./build --exclude=./$(BUILD) --exclude=__pycache__ \
		--transform='s,^\.,unspool-$(VERSION),S' .
endif
