#include "base/feature.h"

#include "base/util.h"

#include <assert.h>

static const char *disabled[16];
static size_t disabled_count;

void usp_feature_disable(const char *name)
{
	assert(disabled_count < USP_COUNT(disabled));
	disabled[disabled_count++] = name;
}

bool usp_feature_disabled(const char *name)
{
	for (size_t i = 0; i < disabled_count; i++)
		if (strcmp(disabled[i], name) == 0)
			return true;
	const char *list = getenv("UNSPOOL_DISABLE");
	while (list && *list) {
		size_t size = strcspn(list, ",");
		if (size == strlen(name) && memcmp(list, name, size) == 0)
			return true;
		list += size + (list[size] == ',');
	}
	return false;
}
