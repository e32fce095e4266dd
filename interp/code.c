#include "interp/code.h"

#include "base/error.h"
#include "base/feature.h"
#include "base/intern.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
	FULL_SIZE = 6 << 20,
	CROWDED_TOTAL = 24 << 20,
	FULL_SIZE_IF_CROWDED = 512 << 10,
	MAX_TABLE_MIB = 256,
	INDEX_SIZE_EACH = 48,
};

static atomic_size_t total_size;

struct usp_code_table {
	atomic_uint refs;
	atomic_size_t size;
	pthread_mutex_t lock; // Guards the rest.
	struct usp_intern contents, texts;
	USP_VECTOR(const struct usp_code *) codes; // By their id in `contents`.
	struct usp_buffer key;
};

struct usp_code_table *usp_code_table_create(void)
{
	struct usp_code_table *table = usp_zalloc(1, sizeof(*table));
	table->refs = 1;
	pthread_mutex_init(&table->lock, NULL);
	return table;
}

struct usp_code_table *usp_code_table_ref(struct usp_code_table *table)
{
	table->refs++;
	return table;
}

void usp_code_table_unref(struct usp_code_table *table)
{
	if (!table || --table->refs)
		return;
	total_size -= table->size;
	pthread_mutex_destroy(&table->lock);
	usp_intern_deinit(&table->contents);
	usp_intern_deinit(&table->texts);
	usp_buffer_deinit(&table->key);
	free(table->codes.items);
	free(table);
}

static size_t full_size(void)
{
	if (usp_feature_disabled("code_reuse"))
		return 0;
	return total_size > CROWDED_TOTAL ? FULL_SIZE_IF_CROWDED : FULL_SIZE;
}

bool usp_code_table_is_full(const struct usp_code_table *table)
{
	return table->size > full_size();
}

bool usp_code_tables_may_be_full(void)
{
	return total_size > full_size();
}

static size_t size_of(const struct usp_intern *intern)
{
	return intern->arena.total_size + (size_t)usp_intern_count(intern) * INDEX_SIZE_EACH;
}

static void unlock(struct usp_code_table *table)
{
	const size_t size = size_of(&table->contents) + size_of(&table->texts);
	if (size != table->size)
		total_size += size - atomic_exchange(&table->size, size);
	pthread_mutex_unlock(&table->lock);
}

static bool add_bounded(struct usp_intern *intern, const void *bytes, size_t size, uint32_t *ret)
{
	if (intern->arena.total_size + size <= (size_t)MAX_TABLE_MIB << 20) {
		*ret = usp_intern_add(intern, bytes, size);
		return true;
	}
	if (usp_intern_find(intern, bytes, size, ret))
		return true;
	usp_notice("a process has shown over %d MiB of new interpreted code at once; "
		   "some samples in it are [unverified]",
		   MAX_TABLE_MIB);
	return false;
}

static const struct usp_code *intern_locked(struct usp_code_table *table,
					    const struct usp_code *wanted)
{
	static _Atomic uint64_t last_id;
	const char *file = wanted->file ? wanted->file : "";
	const uint32_t head[] = { wanted->extra_size,
				  wanted->first_line * USP_LANGUAGE_COUNT + wanted->language };
	size_t name_size = strlen(wanted->name) + 1;
	table->key.size = 0;
	usp_buffer_append(&table->key, head, sizeof(head));
	usp_buffer_append(&table->key, wanted->extra, wanted->extra_size);
	usp_buffer_append(&table->key, wanted->name, name_size);
	usp_buffer_append(&table->key, file, strlen(file));

	uint32_t index;
	if (!add_bounded(&table->contents, table->key.data, table->key.size, &index))
		return NULL;
	if (index == table->codes.count) {
		const char *kept = usp_intern_bytes(&table->contents, index);
		struct usp_code *code = usp_arena_alloc(&table->contents.arena, sizeof(*code));
		*code = *wanted;
		code->id = ++last_id;
		code->extra = kept + sizeof(head);
		code->name = kept + sizeof(head) + wanted->extra_size;
		code->file = code->name + name_size;
		*usp_vector_add(&table->codes) = code;
	}
	return table->codes.items[index];
}

const struct usp_code *usp_code_intern(struct usp_code_table *table, const struct usp_code *wanted)
{
	pthread_mutex_lock(&table->lock);
	const struct usp_code *code = intern_locked(table, wanted);
	unlock(table);
	return code;
}

const char *usp_code_intern_text(struct usp_code_table *table, const char *text)
{
	uint32_t id;
	pthread_mutex_lock(&table->lock);
	const char *kept = add_bounded(&table->texts, text, strlen(text), &id)
				   ? usp_intern_bytes(&table->texts, id)
				   : NULL;
	unlock(table);
	return kept;
}
