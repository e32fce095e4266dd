# The HTML page becomes a list of bytes for html.c. Its scripts are modules, listed so that each
# follows those it imports; they are joined into one, since the page may load nothing.
PAGE_SCRIPTS := $(patsubst %,profile/page/%.js,dom data format tree view colours facets search \
	tooltip flame table header main)

$(BUILD)/generated/page.inc: profile/page/page.html profile/page/page.css $(PAGE_SCRIPTS)
	@mkdir -p $(@D)
	sed -e '/^import /d' -e 's/^export //' $(PAGE_SCRIPTS) >$(@D)/page.js
	sed -e '/^<style>$$/r profile/page/page.css' -e '/^<script type="module">$$/r $(@D)/page.js' \
		$< >$(@D)/page.html
	od -An -v -tu1 $(@D)/page.html | sed 's/[0-9][0-9]*/&,/g' >$@

$(BUILD)/profile/html.o: $(BUILD)/generated/page.inc

PACKAGES_lint += eslint

.PHONY: lint-page
lint: lint-page
# Only Debian's own build of Node looks in the folder where Debian puts eslint's modules.
lint-page: | $(AFTER_DEPS)
	@$(call run_on,NODE_PATH=/usr/share/nodejs eslint -f unix,$(filter profile/page/%.js,$(FILES)))
