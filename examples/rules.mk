PACKAGES_demo += python3

.PHONY: demo
demo: $(BUILD)/unspool
	$< record -o $(BUILD)/demo.html -o $(BUILD)/demo.pb.gz -- $(PYTHON) examples/shop.py
	@echo "Open $(abspath $(BUILD))/demo.html in a browser."
