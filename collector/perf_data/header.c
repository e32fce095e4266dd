#include "header.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

enum {
	WORD = sizeof(uint64_t),
	FILE_HEADER_SIZE = 104,
	MAX_EVENTS = 1 << 14,
	MAX_EVENT_IDS = 1 << 22,
	MAX_SECTION_SIZE = 64 << 20,
	BUILD_ID_ROOM = 20,
	MISC_BUILD_ID_SIZE = 1 << 15,
	EVENT_UPDATE_NAME = 2,
};

enum feature {
	FEATURE_BUILD_ID = 2,
	FEATURE_HOSTNAME = 3,
	FEATURE_OSRELEASE = 4,
	FEATURE_ARCH = 6,
	FEATURE_EVENT_DESC = 12,
	FEATURE_DIR_FORMAT = 24,
	FEATURE_COMPRESSED = 27,
	FEATURE_CLOCK_DATA = 29,
};

struct section {
	uint64_t file_off, size;
};

struct source {
	int fd;
	uint64_t base, size;
};

void usp_perf_header_deinit(struct usp_perf_header *header)
{
	usp_vector_each (event, &header->events)
		free(event->name);
	free(header->events.items);
	usp_map_deinit(&header->event_indexes);
	free(header->arch);
	free(header->host);
	free(header->release);
	usp_intern_deinit(&header->paths);
	free(header->build_ids.items);
}

// For a recording that was cut off before its names.
static char *default_name(const struct perf_event_attr *attr)
{
	static const char *const hardware[] = { "cycles",	"instructions", "cache-references",
						"cache-misses", "branches",	"branch-misses" };
	static const char *const software[] = { "cpu-clock",	  "task-clock",
						"page-faults",	  "context-switches",
						"cpu-migrations", "minor-faults",
						"major-faults" };
	if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config < USP_COUNT(hardware))
		return usp_strdup(hardware[(uint32_t)attr->config]);
	if (attr->type == PERF_TYPE_SOFTWARE && attr->config < USP_COUNT(software))
		return usp_strdup(software[attr->config]);
	return usp_format("event-%" PRIu32 "-%#" PRIx64, attr->type, (uint64_t)attr->config);
}

// The struct has grown over the years, and perf's may be shorter or longer than ours.
static void add_event(struct usp_perf_header *header, struct usp_cursor attr, struct usp_cursor ids)
{
	if (header->events.count == MAX_EVENTS)
		return;
	struct usp_perf_event event = {};
	usp_cursor_copy(&attr, &event.attr, USP_MIN(sizeof(event.attr), usp_cursor_left(&attr)));
	event.name = default_name(&event.attr);
	for (uint64_t id; usp_cursor_u64(&ids, &id) && header->event_indexes.count < MAX_EVENT_IDS;)
		usp_map_put(&header->event_indexes, id)->number = header->events.count;
	*usp_vector_add(&header->events) = event;
}

static void replace_text(char **text, struct usp_cursor bytes)
{
	if (!usp_cursor_left(&bytes))
		return;
	free(*text);
	*text = usp_strndup((const char *)bytes.next, usp_cursor_left(&bytes));
}

static bool read_text(struct usp_cursor *cur, char **ret)
{
	uint32_t size;
	struct usp_cursor bytes;
	if (!usp_cursor_u32(cur, &size) || !usp_cursor_split(cur, size, &bytes))
		return false;
	replace_text(ret, bytes);
	return true;
}

static void take_event_names(struct usp_perf_header *header, struct usp_cursor cur)
{
	uint32_t count, attr_size, id_count;
	if (!usp_cursor_u32(&cur, &count) || !usp_cursor_u32(&cur, &attr_size) ||
	    count != header->events.count)
		return;
	usp_vector_each (event, &header->events) {
		if (!usp_cursor_skip(&cur, attr_size) || !usp_cursor_u32(&cur, &id_count) ||
		    !read_text(&cur, &event->name) ||
		    !usp_cursor_skip(&cur, (uint64_t)id_count * WORD))
			return;
	}
}

static void take_build_id(struct usp_perf_header *header, struct usp_perf_record record)
{
	struct usp_build_id id = {};
	const char *path;
	unsigned mode = record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
	if (mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER ||
	    !usp_cursor_skip(&record.body, sizeof(pid_t)) ||
	    !usp_cursor_copy(&record.body, id.bytes, BUILD_ID_ROOM) ||
	    !usp_cursor_u8(&record.body, &id.size) || !usp_cursor_skip(&record.body, 3) ||
	    !usp_cursor_text(&record.body, &path))
		return;
	id.size =
		record.misc & MISC_BUILD_ID_SIZE ? USP_MIN(id.size, BUILD_ID_ROOM) : BUILD_ID_ROOM;
	uint32_t index = usp_intern_add_text(&header->paths, path);
	if (index == header->build_ids.count)
		*usp_vector_add(&header->build_ids) = id;
	else if (!usp_build_id_equal(&header->build_ids.items[index], &id))
		header->build_ids.items[index].size = 0; // Two builds had this name.
}

static void take_clock(struct usp_perf_header *header, struct usp_cursor cur)
{
	uint64_t unix_ns, clock_ns;
	if (usp_cursor_u64_at(cur, WORD, &unix_ns) && usp_cursor_u64_at(cur, 2 * WORD, &clock_ns))
		header->unix_offset_ns = (int64_t)(unix_ns - clock_ns);
}

static bool is_wanted(uint64_t feature)
{
	return feature == FEATURE_BUILD_ID || feature == FEATURE_HOSTNAME ||
	       feature == FEATURE_OSRELEASE || feature == FEATURE_ARCH ||
	       feature == FEATURE_EVENT_DESC || feature == FEATURE_CLOCK_DATA;
}

static void take_feature(struct usp_perf_header *header, uint64_t feature, struct usp_cursor cur)
{
	struct usp_perf_record record;
	switch (feature) {
	case FEATURE_BUILD_ID:
		while (usp_perf_record_split(&cur, &record))
			take_build_id(header, record);
		break;
	case FEATURE_HOSTNAME:
		read_text(&cur, &header->host);
		break;
	case FEATURE_OSRELEASE:
		read_text(&cur, &header->release);
		break;
	case FEATURE_ARCH:
		read_text(&cur, &header->arch);
		break;
	case FEATURE_EVENT_DESC:
		take_event_names(header, cur);
		break;
	case FEATURE_CLOCK_DATA:
		take_clock(header, cur);
		break;
	default:
		break;
	}
}

struct usp_perf_event *usp_perf_header_event_with_id(const struct usp_perf_header *header,
						     uint64_t id)
{
	const struct usp_map_entry *entry = usp_map_find(&header->event_indexes, id);
	return entry ? &header->events.items[entry->number] : NULL;
}

void usp_perf_header_take(struct usp_perf_header *header, struct usp_perf_record record)
{
	struct usp_cursor *cur = &record.body, attr;
	struct usp_perf_event *event;
	uint32_t attr_size;
	uint64_t kind, id;
	switch (record.type) {
	case USP_PERF_RECORD_ATTR:
		if (usp_cursor_u32_at(*cur, offsetof(struct perf_event_attr, size), &attr_size) &&
		    usp_cursor_split(cur, attr_size ? attr_size : PERF_ATTR_SIZE_VER0, &attr))
			add_event(header, attr, *cur);
		break;
	case USP_PERF_RECORD_BUILD_ID:
		take_build_id(header, record);
		break;
	case USP_PERF_RECORD_EVENT_UPDATE:
		if (usp_cursor_u64(cur, &kind) && kind == EVENT_UPDATE_NAME &&
		    usp_cursor_u64(cur, &id) && (event = usp_perf_header_event_with_id(header, id)))
			replace_text(&event->name, *cur);
		break;
	case USP_PERF_RECORD_FEATURE:
		if (usp_cursor_u64(cur, &kind))
			take_feature(header, kind, *cur);
		break;
	default:
		break;
	}
}

static bool read_section(struct usp_cursor *cur, struct section *ret)
{
	return usp_cursor_u64(cur, &ret->file_off) && usp_cursor_u64(cur, &ret->size);
}

// The bytes last until `storage` is used again.
static bool load(const struct source *source, struct section section, struct usp_buffer *storage,
		 struct usp_cursor *ret)
{
	if (section.size > MAX_SECTION_SIZE || section.file_off > source->size ||
	    section.size > source->size - section.file_off)
		return false;
	storage->size = 0;
	void *bytes = usp_buffer_extend(storage, section.size);
	*ret = usp_cursor_of(bytes, section.size);
	return pread(source->fd, bytes, section.size, (off_t)(source->base + section.file_off)) ==
	       (ssize_t)section.size;
}

static bool load_events(struct usp_perf_header *header, const struct source *source,
			struct section section, uint64_t entry_size)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer entry_storage = {};
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer id_storage = {};
	struct usp_cursor entries, attr, ids;
	if (entry_size < PERF_ATTR_SIZE_VER0 + sizeof(section) ||
	    !load(source, section, &entry_storage, &entries))
		return false;
	uint64_t id_bytes = 0;
	while (usp_cursor_split(&entries, entry_size - sizeof(section), &attr)) {
		if (!read_section(&entries, &section) ||
		    !load(source, section, &id_storage, &ids) ||
		    (id_bytes += section.size) > source->size)
			return false;
		add_event(header, attr, ids);
	}
	return header->events.count;
}

// After the records comes a table with a section for each feature whose bit is set.
static bool load_features(struct usp_perf_header *header, const struct source *source,
			  uint64_t present, uint64_t table_off)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer storage = {};
	for (; present; present &= present - 1, table_off += sizeof(struct section)) {
		struct section section = { table_off, sizeof(section) };
		struct usp_cursor cur;
		if (!is_wanted(__builtin_ctzll(present)))
			continue;
		if (!load(source, section, &storage, &cur) || !read_section(&cur, &section) ||
		    !load(source, section, &storage, &cur))
			return false;
		take_feature(header, __builtin_ctzll(present), cur);
	}
	return true;
}

struct usp_error *usp_perf_header_read(struct usp_perf_header *header, int fd, uint64_t base,
				       uint64_t *data_off_ret, uint64_t *data_size_ret)
{
	struct stat status;
	if (fstat(fd, &status) != 0)
		return usp_error_os(errno, "cannot find its size");
	const struct source source = { fd, base, (uint64_t)status.st_size - base };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer storage = {};
	struct usp_cursor cur;
	struct section events, data, unused;
	uint64_t entry_size, features;
	if (!load(&source, (struct section){ 0, FILE_HEADER_SIZE }, &storage, &cur) ||
	    !usp_cursor_skip(&cur, 2 * WORD) || !usp_cursor_u64(&cur, &entry_size) ||
	    !read_section(&cur, &events) || !read_section(&cur, &data) ||
	    !read_section(&cur, &unused) || !usp_cursor_u64(&cur, &features) ||
	    data.file_off > source.size || !load_events(header, &source, events, entry_size))
		return usp_error_format("its header is cut off or damaged");
	header->is_folder_part = features >> FEATURE_DIR_FORMAT & 1;
	if (!header->is_folder_part && !(features >> FEATURE_COMPRESSED & 1))
		header->plain_records_size = data.size;
	header->is_unfinished =
		!data.size || !load_features(header, &source, features, data.file_off + data.size);
	*data_off_ret = data.file_off;
	*data_size_ret = data.size ? data.size : UINT64_MAX;
	return NULL;
}

// perf puts the id in the same place for all events, so the first one's layout finds it.
static bool find_id(const struct perf_event_attr *attr, const struct usp_perf_record *record,
		    uint64_t *ret)
{
	uint64_t has = attr->sample_type;
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	if (!(has & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)) ||
	    !(is_sample || attr->sample_id_all))
		return false;
	uint64_t between =
		is_sample ? PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR
			  : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
	uint64_t distance = has & PERF_SAMPLE_IDENTIFIER ? 0 : __builtin_popcountll(has & between);
	uint64_t offset = is_sample ? distance * WORD
				    : usp_cursor_left(&record->body) - (distance + 1) * WORD;
	return usp_cursor_u64_at(record->body, offset, ret);
}

struct usp_perf_event *usp_perf_header_event(const struct usp_perf_header *header,
					     const struct usp_perf_record *record)
{
	struct usp_perf_event *first = header->events.count ? header->events.items : NULL;
	uint64_t id;
	// The records that perf makes up, for what was there before it started, have the id 0.
	if (header->events.count <= 1 || !find_id(&first->attr, record, &id) || !id)
		return first;
	return usp_perf_header_event_with_id(header, id);
}

const struct usp_build_id *usp_perf_header_build_id(const struct usp_perf_header *header,
						    const char *path)
{
	uint32_t index;
	if (!usp_intern_find(&header->paths, path, strlen(path), &index))
		return NULL;
	return header->build_ids.items[index].size ? &header->build_ids.items[index] : NULL;
}
