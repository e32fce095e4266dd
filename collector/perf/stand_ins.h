// Chooses how each thread is held. While its holds fail, timed stops stand in for all of its
// samples in user code. To replace only the failures would favour the code in which holds succeed.
// It belongs to the tracker's thread.
#pragma once

#include "../source.h"
#include "order.h"
#include "spared.h"

struct usp_stand_ins {
	const struct usp_source_context *context;
	struct usp_tracer *tracer;
	struct usp_hold_counts *counts;
	struct usp_spared *spared;
	bool may_stop;
	// Takes over a sample.
	void (*submit)(struct usp_stand_ins *stand_ins, struct usp_sample *sample);
	struct usp_map threads; // Those whose holds have failed of late.
	uint64_t failed_ns; // When one last did.
};

// Submits what is still waiting for a stop.
void usp_stand_ins_deinit(struct usp_stand_ins *stand_ins);
// Whether the sample is of a thread that is being stopped instead.
bool usp_stand_ins_replace(const struct usp_stand_ins *stand_ins, const struct usp_sample *sample);
// These take over samples that have their plan, in time order.
void usp_stand_ins_take(struct usp_stand_ins *stand_ins, struct usp_sample *sample);
// Its weight is the CPU time that the stop itself has cost.
void usp_stand_ins_take_stop(struct usp_stand_ins *stand_ins, struct usp_sample *stop);
// Tells of the end of a thread's timed stops.
void usp_stand_ins_take_end(struct usp_stand_ins *stand_ins, pid_t tid,
			    enum usp_stop_refusal refusal);
void usp_stand_ins_forget(struct usp_stand_ins *stand_ins, pid_t tid);
// Submits what is waiting for a stop, as far as the last one can stand in.
void usp_stand_ins_flush(struct usp_stand_ins *stand_ins);
