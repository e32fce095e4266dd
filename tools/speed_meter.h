// Takes the reading of the machine's speed that a profile stores, on a thread of its own.
#pragma once

#include "profile/speed.h"

struct usp_speed_meter;

// `pid` is the root of the process tree, or 0 for none. The result is NULL if no thread can be
// started, and the other functions accept that: the profile then has no reading.
struct usp_speed_meter *usp_speed_meter_create(pid_t pid);
void usp_speed_meter_destroy(struct usp_speed_meter *meter);
// `used_ns` is the target's CPU time so far. What it has grown by counts at the latest speed, so a
// stretch in which the target idles does not count.
void usp_speed_meter_update(struct usp_speed_meter *meter, uint64_t used_ns);
// The reading so far. With `restart` the next one begins here.
struct usp_speed usp_speed_meter_read(struct usp_speed_meter *meter, bool restart);
