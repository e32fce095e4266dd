// The layouts are those of include/uapi/linux/perf_event.h.
#include "record.h"

#include <sys/mman.h>

// Newer than some of the headers that this builds with.

#define FORMAT_LOST (1U << 4)
#define BRANCH_HW_INDEX (1U << 17)
#define BRANCH_COUNTERS (1U << 19)

enum { WORD = sizeof(uint64_t), RECORD_BUILD_ID_SIZE = 20 };

static bool read_ids(struct usp_cursor *cur, pid_t *first_ret, pid_t *second_ret)
{
	return usp_cursor_s32(cur, first_ret) && usp_cursor_s32(cur, second_ret);
}

static bool read_if(struct usp_cursor *cur, uint64_t present, uint64_t *ret)
{
	return !present || usp_cursor_u64(cur, ret);
}

static bool skip_words(struct usp_cursor *cur, uint64_t present)
{
	return usp_cursor_skip(cur, (uint64_t)__builtin_popcountll(present) * WORD);
}

// A count, `head_words` more words, and then that many items.
static bool read_array(struct usp_cursor *cur, size_t head_words, size_t item_words,
		       struct usp_cursor *ret)
{
	uint64_t count;
	return usp_cursor_u64(cur, &count) && usp_cursor_skip(cur, head_words * WORD) &&
	       count <= usp_cursor_left(cur) / (item_words * WORD) &&
	       usp_cursor_split(cur, count * item_words * WORD, ret);
}

static bool skip_counters(struct usp_cursor *cur, uint64_t format)
{
	size_t times = __builtin_popcountll(
		format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
	size_t each = 1 + __builtin_popcountll(format & (PERF_FORMAT_ID | FORMAT_LOST));
	struct usp_cursor skipped;
	if (format & PERF_FORMAT_GROUP)
		return read_array(cur, times, each, &skipped);
	return usp_cursor_skip(cur, (times + each) * WORD);
}

static bool skip_raw(struct usp_cursor *cur)
{
	uint32_t size;
	return usp_cursor_u32(cur, &size) && usp_cursor_skip(cur, size);
}

static bool skip_branches(struct usp_cursor *cur, uint64_t kinds)
{
	struct usp_cursor skipped;
	return read_array(cur, !!(kinds & BRANCH_HW_INDEX), 3 + !!(kinds & BRANCH_COUNTERS),
			  &skipped);
}

static bool read_regs(struct usp_cursor *cur, uint64_t mask, struct usp_record *record)
{
	return usp_cursor_u64(cur, &record->sample.abi) &&
	       (record->sample.abi == PERF_SAMPLE_REGS_ABI_NONE ||
		usp_cursor_split(cur, (uint64_t)__builtin_popcountll(mask) * WORD,
				 &record->sample.regs));
}

static bool read_stack(struct usp_cursor *cur, struct usp_record *record)
{
	uint64_t reserved, copied;
	struct usp_cursor room;
	if (!usp_cursor_u64(cur, &reserved))
		return false;
	if (!reserved)
		return true;
	if (!usp_cursor_split(cur, reserved, &room) || !usp_cursor_u64(cur, &copied))
		return false;
	record->sample.stack_is_full = copied == reserved;
	return usp_cursor_split(&room, copied, &record->sample.stack);
}

static bool parse_sample(const struct perf_event_attr *attr, struct usp_cursor *cur,
			 struct usp_record *record)
{
	uint64_t has = attr->sample_type;
	return read_if(cur, has & PERF_SAMPLE_IDENTIFIER, &record->event_id) &&
	       read_if(cur, has & PERF_SAMPLE_IP, &record->sample.ip) &&
	       (!(has & PERF_SAMPLE_TID) || read_ids(cur, &record->pid, &record->tid)) &&
	       read_if(cur, has & PERF_SAMPLE_TIME, &record->time_ns) &&
	       skip_words(cur, has & PERF_SAMPLE_ADDR) &&
	       read_if(cur, has & PERF_SAMPLE_ID, &record->event_id) &&
	       read_if(cur, has & PERF_SAMPLE_STREAM_ID, &record->stream_id) &&
	       skip_words(cur, has & PERF_SAMPLE_CPU) &&
	       read_if(cur, has & PERF_SAMPLE_PERIOD, &record->sample.period) &&
	       (!(has & PERF_SAMPLE_READ) || skip_counters(cur, attr->read_format)) &&
	       (!(has & PERF_SAMPLE_CALLCHAIN) ||
		read_array(cur, 0, 1, &record->sample.callchain)) &&
	       (!(has & PERF_SAMPLE_RAW) || skip_raw(cur)) &&
	       (!(has & PERF_SAMPLE_BRANCH_STACK) ||
		skip_branches(cur, attr->branch_sample_type)) &&
	       (!(has & PERF_SAMPLE_REGS_USER) || read_regs(cur, attr->sample_regs_user, record)) &&
	       (!(has & PERF_SAMPLE_STACK_USER) || read_stack(cur, record));
}

// Takes struct sample_id off the end of a record that is no sample.
static bool parse_trailer(uint64_t has, struct usp_cursor *cur, struct usp_record *record)
{
	has &= PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
	       PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	size_t size = (size_t)__builtin_popcountll(has) * WORD;
	struct usp_cursor trailer = *cur;
	return size <= usp_cursor_left(&trailer) &&
	       usp_cursor_split(&trailer, usp_cursor_left(&trailer) - size, cur) &&
	       (!(has & PERF_SAMPLE_TID) || read_ids(&trailer, &record->pid, &record->tid)) &&
	       read_if(&trailer, has & PERF_SAMPLE_TIME, &record->time_ns) &&
	       read_if(&trailer, has & PERF_SAMPLE_ID, &record->event_id) &&
	       read_if(&trailer, has & PERF_SAMPLE_STREAM_ID, &record->stream_id) &&
	       skip_words(&trailer, has & PERF_SAMPLE_CPU) &&
	       read_if(&trailer, has & PERF_SAMPLE_IDENTIFIER, &record->event_id);
}

static bool read_identity(struct usp_cursor *cur, struct usp_record *record)
{
	struct usp_mapping_report *report = &record->mmap.report;
	if (record->misc & USP_MISC_MMAP_BUILD_ID)
		return usp_cursor_u8(cur, &report->build_id.size) &&
		       report->build_id.size <= RECORD_BUILD_ID_SIZE && usp_cursor_skip(cur, 3) &&
		       usp_cursor_copy(cur, report->build_id.bytes, RECORD_BUILD_ID_SIZE);
	return usp_cursor_u32(cur, &report->device_major) &&
	       usp_cursor_u32(cur, &report->device_minor) && usp_cursor_u64(cur, &report->inode) &&
	       usp_cursor_u64(cur, &record->mmap.generation);
}

static bool parse_mmap(struct usp_cursor *cur, struct usp_record *record)
{
	struct usp_mapping_report *report = &record->mmap.report;
	uint64_t size;
	if (!read_ids(cur, &record->pid, &record->tid) || !usp_cursor_u64(cur, &report->start) ||
	    !usp_cursor_u64(cur, &size) || !usp_cursor_u64(cur, &report->file_off))
		return false;
	report->pid = record->pid;
	report->tid = record->tid;
	report->end = report->start + USP_MIN(size, UINT64_MAX - report->start);
	uint32_t protection = record->misc & PERF_RECORD_MISC_MMAP_DATA ? 0 : PROT_EXEC;
	if (record->type == PERF_RECORD_MMAP2 &&
	    !(read_identity(cur, record) && usp_cursor_u32(cur, &protection) &&
	      usp_cursor_skip(cur, sizeof(uint32_t))))
		return false;
	record->mmap.executable = protection & PROT_EXEC;
	return usp_cursor_text(cur, &report->path);
}

bool usp_record_parse(const struct perf_event_attr *attr, struct usp_cursor bytes,
		      struct usp_record *ret)
{
	memset(ret, 0, sizeof(*ret));
	struct usp_cursor *cur = &bytes;
	if (!usp_cursor_u32(cur, &ret->type) || !usp_cursor_u16(cur, &ret->misc) ||
	    !usp_cursor_skip(cur, sizeof(uint16_t)))
		return false;
	if (ret->type == PERF_RECORD_SAMPLE)
		return parse_sample(attr, cur, ret);
	if (attr->sample_id_all && !parse_trailer(attr->sample_type, cur, ret))
		return false;
	switch (ret->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return parse_mmap(cur, ret);
	case PERF_RECORD_COMM:
		return read_ids(cur, &ret->pid, &ret->tid) && usp_cursor_text(cur, &ret->comm);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return read_ids(cur, &ret->pid, &ret->parent.pid) &&
		       read_ids(cur, &ret->tid, &ret->parent.tid) &&
		       usp_cursor_u64(cur, &ret->time_ns);
	case PERF_RECORD_LOST:
		return usp_cursor_skip(cur, WORD) && usp_cursor_u64(cur, &ret->lost);
	case PERF_RECORD_LOST_SAMPLES:
		return usp_cursor_u64(cur, &ret->lost);
	default:
		return true;
	}
}
