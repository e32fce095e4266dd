#include "module_private.h"

#include "base/hash.h"
#include "base/map.h"

#include <fcntl.h>

#define ANY_OWNER ((uid_t)-1)

enum { FILLS_PER_TRIM = 96 };

struct entry {
	struct entry *next; // With the same hash of the path.
	char *reported_path;
	struct usp_build_id build_id;
	uint64_t device, inode; // Both 0 if there is a build id.
	uid_t owner; // ANY_OWNER in the first entry of its kind.
	struct usp_module *module; // NULL for a file that holds a JIT's code.
	pid_t missed_pid; // The last process through which the file could not be reached, or 0.
	bool used; // Since the last trim.
};

struct usp_module_cache {
	struct usp_module_search search;
	struct usp_map entries;
	size_t filled; // Since the last trim.
};

struct usp_module_cache *usp_module_cache_create(const struct usp_module_search *search)
{
	struct usp_module_cache *cache = usp_zalloc(1, sizeof(*cache));
	cache->search = *search;
	return cache;
}

static void entry_destroy(struct entry *entry)
{
	usp_module_unref(entry->module);
	free(entry->reported_path);
	free(entry);
}

void usp_module_cache_destroy(struct usp_module_cache *cache)
{
	if (!cache)
		return;
	usp_map_each (bucket, &cache->entries) {
		for (struct entry *entry = bucket->pointer, *next; entry; entry = next) {
			next = entry->next;
			entry_destroy(entry);
		}
	}
	usp_map_deinit(&cache->entries);
	free(cache);
}

static bool is_anonymous(const char *path)
{
	if (path[0] != '/')
		return strcmp(path, "[vdso]") != 0;
	return usp_starts_with(path, "//anon") || usp_starts_with(path, "/dev/zero") ||
	       usp_starts_with(path, "/anon_hugepage") || usp_starts_with(path, "/SYSV");
}

// JITs map these twice, to write and to run. Few hold a library.
static bool is_shared_memory(const char *path)
{
	return usp_starts_with(path, "/memfd:") || usp_starts_with(path, "/dev/shm/");
}

// Undoes what the kernel does to a name: see d_path and, for /proc/PID/maps, seq_path.
static char *plain_path(const char *reported)
{
	static const char deleted[] = " (deleted)", newline[] = "\\012";
	char *path = usp_strdup(reported);
	if (usp_ends_with(path, deleted))
		path[strlen(path) - strlen(deleted)] = '\0';
	for (char *at = path; (at = strstr(at, newline)); at++) {
		*at = '\n';
		memmove(at + 1, at + strlen(newline), strlen(at + strlen(newline)) + 1);
	}
	return path;
}

static struct usp_map_entry *bucket_for(struct usp_module_cache *cache, const char *path)
{
	return usp_map_put(&cache->entries, usp_hash_bytes(path, strlen(path)));
}

// The name is part of the key: a copy under another name is shown under that name.
static struct entry *entry_for(struct usp_module_cache *cache,
			       const struct usp_mapping_report *report, uid_t owner,
			       bool *is_new_ret)
{
	const struct usp_build_id *id = &report->build_id;
	uint64_t device =
		id->size ? 0 : (uint64_t)report->device_major << 32 | report->device_minor;
	uint64_t inode = id->size ? 0 : report->inode;
	struct usp_map_entry *bucket = bucket_for(cache, report->path);
	struct entry *entry = bucket->pointer;
	while (entry && !(entry->device == device && entry->inode == inode &&
			  entry->owner == owner && usp_build_id_equal(&entry->build_id, id) &&
			  strcmp(entry->reported_path, report->path) == 0))
		entry = entry->next;
	*is_new_ret = !entry;
	if (!entry) {
		entry = usp_alloc(sizeof(*entry));
		*entry = (struct entry){
			.next = bucket->pointer,
			.reported_path = usp_strdup(report->path),
			.build_id = *id,
			.device = device,
			.inode = inode,
			.owner = owner,
		};
		bucket->pointer = entry;
	}
	return entry;
}

static bool is_out_of_date(const struct usp_module_cache *cache, const struct entry *entry,
			   const struct usp_mapping_report *report)
{
	if (cache->search.offline)
		return false;
	// Another process may live long enough, or be open to us.
	if (entry->missed_pid)
		return entry->missed_pid != report->pid;
	if (!entry->module)
		return false;
	// An inode stays what it was when it is unlinked. A build id may pass to a file with other
	// names in it, since GNU ld leaves the symbol table out of the hash.
	enum usp_source_state source = usp_module_source_state(entry->module);
	return source == USP_SOURCE_WRITTEN ||
	       (source == USP_SOURCE_UNLINKED && entry->build_id.size);
}

static void note_miss(struct entry *entry, const struct usp_mapping_report *report,
		      const char *path, const char *cause)
{
	if (!entry->missed_pid) {
		usp_module_unref(entry->module);
		entry->module = NULL;
	}
	entry->missed_pid = report->pid ? report->pid : -1;
	if (entry->module || (is_shared_memory(path) && !report->build_id.size))
		return;
	entry->module = usp_module_create_unreadable(path, &report->build_id);
	usp_module_state(entry->module)->file.fault = cause;
}

static bool is_same_file(const struct usp_module *a, const struct usp_module *b)
{
	const struct stat *first = &usp_module_state(a)->source_status;
	const struct stat *second = &usp_module_state(b)->source_status;
	return a->readable && b->readable && first->st_dev == second->st_dev &&
	       first->st_ino == second->st_ino && usp_build_id_equal(&a->build_id, &b->build_id) &&
	       strcmp(a->path, b->path) == 0 && usp_module_source_state(a) != USP_SOURCE_WRITTEN &&
	       !usp_module_state(a)->overwritten;
}

// A record knows a file by its build id, and /proc by its inode. With a module for each, to read
// /proc again would seem to replace every mapping.
static struct usp_module *find_twin(struct usp_module_cache *cache, const struct entry *entry,
				    const struct usp_module *module)
{
	for (const struct entry *other = bucket_for(cache, entry->reported_path)->pointer; other;
	     other = other->next)
		if (other != entry && other->module && is_same_file(other->module, module))
			return usp_module_ref(other->module);
	return NULL;
}

static void fill(struct usp_module_cache *cache, struct entry *entry,
		 const struct usp_mapping_report *report)
{
	USP_CLEANUP(usp_freep) char *path = plain_path(report->path);
	const char *cause;
	struct usp_module *module = usp_module_find(&cache->search, report, path, &cause);
	if (!module) {
		// By its build id, the copy in hand is still the right code.
		if (entry->build_id.size && entry->module && usp_module_intact(entry->module))
			return;
		note_miss(entry, report, path, cause);
		return;
	}
	struct usp_module *twin = cache->search.offline ? NULL : find_twin(cache, entry, module);
	if (twin || !usp_module_state(module)->is_elf) {
		usp_module_unref(module);
		module = twin;
	} else if (!module->readable) {
		usp_module_state(module)->file.fault = "its program headers are damaged";
	} else if (!cache->search.offline || usp_module_file(module)->sections_damaged) {
		usp_module_preserve(module);
	}
	usp_module_unref(entry->module);
	entry->module = module;
	entry->missed_pid = 0;
}

// Anyone can give a file another's build id and, in a namespace of their own, its path. So where
// several users are profiled, a user's file does not stand for that of another.
static bool has_other_owner(const struct usp_module_cache *cache, const struct entry *entry,
			    const struct usp_mapping_report *report, uid_t *owner_ret)
{
	uid_t owner = entry->module ? usp_module_file(entry->module)->owner : 0;
	if (cache->search.offline || !entry->build_id.size || !owner || owner == geteuid())
		return false;
	USP_CLEANUP(usp_closep)
	int root_fd = usp_foreign_root_open(report->tid ? report->tid : report->pid);
	USP_CLEANUP(usp_closep)
	int path_fd = usp_path_locate(root_fd < 0 ? AT_FDCWD : root_fd, entry->module->path,
				      USP_LINKS_REFUSED);
	struct stat status;
	if (path_fd < 0 || fstat(path_fd, &status) != 0)
		return false;
	*owner_ret = status.st_uid;
	return status.st_uid != owner;
}

struct usp_mapping usp_module_cache_resolve(struct usp_module_cache *cache,
					    const struct usp_mapping_report *report)
{
	struct usp_mapping mapping = { report->start, report->end, report->file_off, 0, NULL };
	if (is_anonymous(report->path))
		return mapping;
	// A 32-bit process has another vDSO by the same name.
	struct usp_mapping_report key = *report;
	if (report->path[0] == '[')
		key.inode = report->start <= UINT32_MAX;
	bool is_new;
	struct entry *entry = entry_for(cache, &key, ANY_OWNER, &is_new);
	uid_t owner;
	if (has_other_owner(cache, entry, report, &owner))
		entry = entry_for(cache, &key, owner, &is_new);
	if (is_new || is_out_of_date(cache, entry, report)) {
		fill(cache, entry, report);
		cache->filled++;
	}
	entry->used = true;
	mapping.module = entry->module;
	if (mapping.module)
		mapping.bias = usp_module_bias(mapping.module, report);
	return mapping;
}

static bool is_held(const struct entry *chain, const struct usp_module *module)
{
	unsigned ours = 0;
	for (; chain; chain = chain->next)
		ours += chain->module == module;
	return module && usp_module_state(module)->refs > ours;
}

// Returns what is left of the chain.
static struct entry *trim_chain(struct entry *chain)
{
	for (struct entry **link = &chain, *entry; (entry = *link);) {
		bool held = is_held(chain, entry->module);
		if (held || entry->used) {
			entry->used = held;
			link = &entry->next;
		} else {
			*link = entry->next;
			entry_destroy(entry);
		}
	}
	return chain;
}

void usp_module_cache_trim(struct usp_module_cache *cache)
{
	struct usp_map kept = { 0 };
	usp_map_each (bucket, &cache->entries) {
		struct entry *chain = trim_chain(bucket->pointer);
		if (chain)
			usp_map_put(&kept, bucket->key)->pointer = chain;
	}
	usp_map_deinit(&cache->entries);
	cache->entries = kept;
	cache->filled = 0;
}

bool usp_module_cache_has_grown(const struct usp_module_cache *cache)
{
	return cache->filled >= FILLS_PER_TRIM;
}
