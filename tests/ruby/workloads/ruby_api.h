// The few functions of Ruby's C API that the workloads use. They are the same in every version, so
// one build serves all interpreters and needs none of their headers.
#pragma once

#include <stdint.h>

typedef uintptr_t VALUE;

extern VALUE rb_cObject;

VALUE rb_define_module(const char *name);
VALUE rb_define_module_under(VALUE outer, const char *name);
void rb_define_module_function(VALUE module, const char *name, void *function, int arity);
void rb_ext_ractor_safe(_Bool safe);
VALUE rb_yield(VALUE value);
void *rb_thread_call_without_gvl(void *(*function)(void *), void *data, void *unblock, void *arg);
void ruby_init(void);
VALUE rb_eval_string(const char *source);

static inline long fixnum_value(VALUE fixnum)
{
	return (long)fixnum >> 1;
}
