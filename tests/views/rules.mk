PACKAGES_test += fonts-dejavu-core
PACKAGES_test += chromium chromium-driver python3-selenium python3-jsonschema linux-perf g++ \
	libc6-dbg
# Debian's npm cannot be installed beside a Node.js from elsewhere.
PACKAGES_test += $(if $(shell command -v npm),,nodejs npm)
