#include "base/error.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/intern.h"

#include <pthread.h>

// A target can provoke any number of distinct notices. After so many, there are none for a while.
enum { MAX_NOTICES = 1000 };
#define SILENCE_NS (3600 * USP_SECOND)

static struct usp_error *error_create(int os_code, struct usp_buffer *message)
{
	struct usp_error *error = usp_alloc(sizeof(*error));
	*error = (struct usp_error){ .os_code = os_code, .message = usp_buffer_take(message) };
	return error;
}

struct usp_error *usp_error_format(const char *format, ...)
{
	struct usp_buffer message = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&message, format, args);
	va_end(args);
	return error_create(0, &message);
}

struct usp_error *usp_error_os(int os_code, const char *format, ...)
{
	struct usp_buffer message = { 0 };
	char scratch[128];
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&message, format, args);
	va_end(args);
	usp_buffer_printf(&message, ": %s", strerror_r(os_code, scratch, sizeof(scratch)));
	return error_create(os_code, &message);
}

struct usp_error *usp_error_wrap(struct usp_error *error, const char *format, ...)
{
	struct usp_buffer message = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&message, format, args);
	va_end(args);
	usp_buffer_printf(&message, ": %s", error->message);
	free(error->message);
	error->message = usp_buffer_take(&message);
	return error;
}

void usp_error_destroy(struct usp_error *error)
{
	if (error)
		free(error->message);
	free(error);
}

static void (*notice_handler)(const char *message);
static pthread_mutex_t notice_lock = PTHREAD_MUTEX_INITIALIZER;
// Under notice_lock:
static struct usp_intern notices_given;
static uint32_t notices_shown;
static bool notices_wait;
static uint64_t last_notice_ns;

// The handler may block, and so is called without the lock.
static void show_notices(bool also_waiting)
{
	pthread_mutex_lock(&notice_lock);
	while ((also_waiting || !notices_wait) &&
	       notices_shown < usp_intern_count(&notices_given)) {
		USP_CLEANUP(usp_freep)
		char *message = usp_strdup(usp_intern_bytes(&notices_given, notices_shown++));
		pthread_mutex_unlock(&notice_lock);
		notice_handler(message);
		pthread_mutex_lock(&notice_lock);
	}
	pthread_mutex_unlock(&notice_lock);
}

void usp_notice(const char *format, ...)
{
	if (!notice_handler)
		return;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer message = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&message, format, args);
	va_end(args);

	pthread_mutex_lock(&notice_lock);
	if (notices_shown == MAX_NOTICES && usp_now_ns() > last_notice_ns + SILENCE_NS) {
		usp_intern_deinit(&notices_given);
		notices_shown = 0;
	}
	if (usp_intern_count(&notices_given) < MAX_NOTICES) {
		usp_intern_add(&notices_given, message.data, message.size);
		last_notice_ns = usp_now_ns();
	}
	pthread_mutex_unlock(&notice_lock);
	show_notices(false);
}

void usp_notices_make_wait(bool wait)
{
	pthread_mutex_lock(&notice_lock);
	notices_wait = wait;
	pthread_mutex_unlock(&notice_lock);
	show_notices(false);
}

void usp_notices_show(void)
{
	show_notices(true);
}

void usp_notice_set_handler(void (*handler)(const char *message))
{
	notice_handler = handler;
}
