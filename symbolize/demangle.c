#include "demangle.h"

#include "base/clock.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#define HAVE_DECL_BASENAME 1 // Or libiberty.h declares its own.
#include <libiberty/demangle.h>

enum {
	MAX_MANGLED_SIZE = 8192,
	STACK_PER_BYTE = 320, // libiberty takes about 250.
	SIZE_FOR_ANY_STACK = 256,
	MAX_TEXT_SIZE = 4096,
	TIME_LIMIT_MS = 50,
	MAX_TIMEOUTS = 20,
	MAX_CONSTRAINT_TRIES = 16,
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_TOO_LONG,
	OUTCOME_TOO_SLOW,
	OUTCOME_NOT_MANGLED,
};

// A few hundred bytes can stand for a name of any length, and libiberty has no way to be stopped.
// Its callback interface takes no lock and allocates next to nothing, so a jump can leave it.
static _Thread_local sigjmp_buf *way_out;

void usp_demangler_deinit(struct usp_demangler *demangler)
{
	usp_buffer_deinit(&demangler->last);
	usp_buffer_deinit(&demangler->mangled);
	usp_buffer_deinit(&demangler->text);
}

static void append_piece(const char *piece, size_t size, void *text)
{
	struct usp_buffer *buffer = text;
	usp_buffer_append(buffer, piece, USP_MIN(size, MAX_TEXT_SIZE - buffer->size));
	if (buffer->size == MAX_TEXT_SIZE)
		siglongjmp(*way_out, OUTCOME_TOO_LONG);
}

static enum outcome run_libiberty(const char *name, struct usp_buffer *text)
{
	sigjmp_buf here;
	enum outcome outcome = sigsetjmp(here, false);
	if (outcome == OUTCOME_DONE) {
		way_out = &here;
		// Rust first, since its legacy names are valid C++ too. The limit that is lifted
		// refuses any name over 1,024 bytes, which templates easily reach.
		if (!rust_demangle_callback(name, 0, append_piece, text)) {
			text->size = 0;
			if (!cplus_demangle_v3_callback(name, DMGL_NO_RECURSE_LIMIT, append_piece,
							text))
				outcome = OUTCOME_NOT_MANGLED;
		}
	}
	way_out = NULL;
	return outcome;
}

static void on_time_limit(USP_UNUSED int signal)
{
	if (way_out)
		siglongjmp(*way_out, OUTCOME_TOO_SLOW);
}

static enum outcome run_with_time_limit(const char *name, struct usp_buffer *text)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM };
	event._sigev_un._tid = gettid();
	timer_t timer;
	if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0)
		return OUTCOME_NOT_MANGLED;
	sigset_t alarm_only, mask;
	sigemptyset(&alarm_only);
	sigaddset(&alarm_only, SIGVTALRM);
	sigaction(SIGVTALRM, &(struct sigaction){ .sa_handler = on_time_limit }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &alarm_only, &mask);
	struct itimerspec limit = { .it_value = usp_timespec(TIME_LIMIT_MS * USP_MS) };
	timer_settime(timer, 0, &limit, NULL);
	enum outcome outcome = run_libiberty(name, text);
	timer_delete(timer);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	return outcome;
}

// These are worked through without a word of output: C++'s parameter packs, Rust's binders.
static bool may_spin_silently(const char *name)
{
	if (name[1] == 'R')
		return strstr(name, "FG") || strstr(name, "DG");
	return strstr(name, "Dp") || strstr(name, "sp") || strstr(name, "sZ") || strstr(name, "sP");
}

// The main thread's stack follows `ulimit -s`.
static bool fits_the_stack(size_t name_size)
{
	static _Thread_local void *stack_limit;
	if (name_size <= SIZE_FOR_ANY_STACK)
		return true;
	pthread_attr_t attributes;
	size_t size;
	if (!stack_limit && pthread_getattr_np(pthread_self(), &attributes) == 0) {
		pthread_attr_getstack(&attributes, &stack_limit, &size);
		pthread_attr_destroy(&attributes);
	}
	return name_size <= MAX_MANGLED_SIZE &&
	       name_size * STACK_PER_BYTE <
		       (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack_limit;
}

// "__physics_MOD_step" is physics::step, as its inlined copies are called. Fortran's own names are
// in lower case.
static bool demangle_fortran(const char *name, struct usp_buffer *text)
{
	static const char joint[] = "_MOD_", letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_.";
	if (!usp_starts_with(name, "__") || name[2] < 'a' || name[2] > 'z')
		return false;
	const char *module = name + 2, *end = module + strspn(module, letters) - 1;
	if (!usp_starts_with(end, joint) || strlen(name) >= MAX_TEXT_SIZE)
		return false;
	usp_buffer_printf(text, "%.*s::%s", (int)(end - module), module, end + strlen(joint));
	return true;
}

static bool demangle_by_libiberty(struct usp_demangler *demangler, const char *name)
{
	struct usp_buffer *text = &demangler->text;
	// The callback must not be interrupted inside realloc.
	usp_buffer_extend(text, MAX_TEXT_SIZE);
	text->size = 0;
	enum outcome outcome = OUTCOME_NOT_MANGLED;
	if (!may_spin_silently(name))
		outcome = run_libiberty(name, text);
	else if (demangler->timeouts < MAX_TIMEOUTS)
		outcome = run_with_time_limit(name, text);
	demangler->timeouts += outcome == OUTCOME_TOO_SLOW;
	return outcome == OUTCOME_DONE || outcome == OUTCOME_TOO_LONG;
}

// Since gcc 14 and clang 18 a function's template arguments may end with Q and a requires-clause,
// which libiberty before 2024 cannot read. Only parameters follow, so the name can be closed there.
// An extra argument, which must come out last, proves that a Q stands in that place.
static bool demangle_without_constraint(struct usp_demangler *demangler, const char *name)
{
	const char *ending = name[2] == 'N' ? "oEE" : "oE";
	static const char extra[] = ", unsigned __int128>";
	struct usp_buffer *text = &demangler->text;
	const char *at = name;
	for (int i = 0; i < MAX_CONSTRAINT_TRIES && (at = strchr(at + 1, 'Q')); i++) {
		USP_CLEANUP(usp_freep)
		char *closed = usp_format("%.*s%s", (int)(at - name), name, ending);
		if (!demangle_by_libiberty(demangler, closed) ||
		    !usp_ends_with(usp_buffer_text(text), extra))
			continue;
		text->size -= strlen(extra);
		usp_buffer_printf(text, text->data[text->size - 1] == '>' ? " >" : ">");
		return true;
	}
	return false;
}

static bool demangle(struct usp_demangler *demangler, const char *name)
{
	if (!usp_is_mangled(name))
		return demangle_fortran(name, &demangler->text);
	return fits_the_stack(demangler->mangled.size) &&
	       (demangle_by_libiberty(demangler, name) ||
		(name[1] == 'Z' && demangle_without_constraint(demangler, name)));
}

// The length without ".isra.0", ".part.3.cold" and their like.
static size_t length_of_stem(const char *name, size_t size)
{
	static const char *const words[] = { ".cold", ".constprop", ".isra",	   ".part",
					     ".llvm", ".lto_priv",  ".localalias", ".__uniq" };
	for (size_t i = 0; i < USP_COUNT(words);) {
		size_t end = size, word_size = strlen(words[i]);
		while (end && name[end - 1] >= '0' && name[end - 1] <= '9')
			end--;
		end = end && end < size && name[end - 1] == '.' ? end - 1 : size;
		if (end > word_size && memcmp(name + end - word_size, words[i], word_size) == 0) {
			size = end - word_size;
			i = 0;
		} else {
			i++;
		}
	}
	return size;
}

const char *usp_demangle(struct usp_demangler *demangler, const char *name)
{
	struct usp_buffer *mangled = &demangler->mangled, *text = &demangler->text;
	// The addresses of one function come in a row.
	if (demangler->last.size && strcmp(name, usp_buffer_text(&demangler->last)) == 0)
		return usp_buffer_text(text);
	size_t size = strnlen(name, MAX_MANGLED_SIZE + 1);
	demangler->last.size = mangled->size = text->size = 0;
	usp_buffer_append(&demangler->last, name, size);
	const char *version = size ? memchr(name + 1, '@', size - 1) : NULL;
	if (version)
		size = version - name;
	usp_buffer_append(mangled, name, length_of_stem(name, size));
	if (!demangle(demangler, usp_buffer_text(mangled))) {
		text->size = 0;
		usp_buffer_append(text, mangled->data, USP_MIN(mangled->size, MAX_TEXT_SIZE));
	}
	if (text->size == MAX_TEXT_SIZE)
		usp_buffer_printf(text, "...");
	if (usp_ends_with(name + size, "@plt"))
		usp_buffer_printf(text, "@plt");
	return usp_buffer_text(text);
}
