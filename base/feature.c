#include "base/feature.h"

#include "base/util.h"

bool usp_feature_disabled(const char *name)
{
	const char *list = getenv("UNSPOOL_DISABLE");
	while (list && *list) {
		size_t size = strcspn(list, ",");
		if (size == strlen(name) && memcmp(list, name, size) == 0)
			return true;
		list += size + (list[size] == ',');
	}
	return false;
}
