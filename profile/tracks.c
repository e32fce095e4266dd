#include "tracks.h"

#include "base/clock.h"
#include "json.h"

static const struct usp_profile *profile_of(const struct usp_tracks *tracks)
{
	return tracks->graph.sides[0].profile;
}

static uint32_t find_track(struct usp_tracks *tracks, uint32_t id, struct usp_intern *keys)
{
	const struct usp_profile *profile = profile_of(tracks);
	struct usp_profile_sample sample = usp_profile_sample(profile, id);
	struct usp_track track = {
		.host = usp_profile_label(profile, &sample, "host") ?: "",
		.rank = usp_profile_label(profile, &sample, "rank") ?: "",
		.pid = usp_profile_label(profile, &sample, "pid") ?: "",
		.tid = usp_profile_label(profile, &sample, "tid") ?: "",
		.process = usp_profile_label(profile, &sample, "comm") ?: "",
		.thread = usp_profile_label(profile, &sample, "thread") ?: "",
		.start_ns = UINT64_MAX,
	};
	// A thread that is renamed stays one track, under its last name.
	USP_CLEANUP(usp_freep)
	char *key = usp_format("%s\n%s\n%s\n%s", track.host, track.rank,
			       *track.pid ? track.pid : track.process,
			       *track.tid ? track.tid : track.thread);
	uint32_t index = usp_intern_add_text(keys, key);
	if (index == tracks->list.count)
		(void)usp_vector_add(&tracks->list);
	else
		track.sample_count = tracks->list.items[index].sample_count;
	track.sample_count++;
	tracks->list.items[index] = track;
	return index;
}

static void assign_samples(struct usp_tracks *tracks)
{
	uint32_t count = usp_profile_sample_count(profile_of(tracks));
	USP_CLEANUP(usp_intern_deinit) struct usp_intern keys = {};
	tracks->sample_tracks = usp_zalloc(count, sizeof(uint32_t));
	for (uint32_t id = 0; id < count; id++)
		tracks->sample_tracks[id] = find_track(tracks, id, &keys);
	tracks->samples_by_track = usp_zalloc(count, sizeof(uint32_t));
	size_t end = 0;
	usp_vector_each (track, &tracks->list)
		track->first_sample = end += track->sample_count;
	// Each track's share fills from its end.
	for (uint32_t id = count; id--;) {
		struct usp_track *track = &tracks->list.items[tracks->sample_tracks[id]];
		tracks->samples_by_track[--track->first_sample] = id;
	}
}

// A host or a rank is worth naming only beside another.
static void drop_common_labels(struct usp_tracks *tracks)
{
	bool hosts_differ = false, ranks_differ = false;
	usp_vector_each (track, &tracks->list) {
		hosts_differ |= strcmp(track->host, tracks->list.items[0].host) != 0;
		ranks_differ |= strcmp(track->rank, tracks->list.items[0].rank) != 0;
	}
	usp_vector_each (track, &tracks->list) {
		track->host = hosts_differ ? track->host : "";
		track->rank = ranks_differ ? track->rank : "";
	}
}

static bool is_timed(const struct usp_tracks *tracks)
{
	return strcmp(tracks->unit, "nanoseconds") == 0;
}

static void lay_end_to_end(struct usp_tracks *tracks, const struct usp_track *track)
{
	const struct usp_profile *profile = profile_of(tracks);
	size_t weights = usp_profile_weight_column(profile);
	size_t counts = usp_profile_count_column(profile);
	uint64_t time_ns = 0;
	for (size_t i = 0; i < track->sample_count; i++) {
		uint32_t id = tracks->samples_by_track[track->first_sample + i];
		const int64_t *values = usp_profile_sample(profile, id).values;
		if (usp_graph_weight(tracks->graph.sides, id) == 0)
			continue;
		struct usp_moment moment = { time_ns, values[weights], id,
					     USP_MIN(USP_MAX(values[counts], 0), UINT32_MAX) };
		usp_timeline_add(tracks->sorted, &moment);
		time_ns += is_timed(tracks) ? moment.weight_ns : USP_MS;
	}
}

static void measure_moment(void *context, const struct usp_moment *moment)
{
	struct usp_tracks *tracks = context;
	struct usp_track *track = &tracks->list.items[tracks->sample_tracks[moment->sample]];
	uint64_t end_ns = moment->time_ns + (is_timed(tracks) ? moment->weight_ns : USP_MS);
	track->moment_count++;
	track->weight += moment->weight_ns;
	track->start_ns = USP_MIN(track->start_ns, moment->time_ns);
	track->end_ns = USP_MAX(track->end_ns, end_ns);
}

static void keep_used_tracks(struct usp_tracks *tracks)
{
	size_t kept = 0;
	uint64_t next_moment = 0;
	for (size_t i = 0; i < tracks->list.count; i++) {
		struct usp_track *track = &tracks->list.items[i];
		track->first_moment = next_moment;
		next_moment += track->moment_count;
		if (track->moment_count)
			tracks->list.items[kept++] = *track;
	}
	tracks->list.count = kept;
	// The readers refuse a file without a thread.
	if (!kept)
		*usp_vector_add(&tracks->list) = (struct usp_track){
			.host = "", .rank = "", .pid = "", .tid = "", .process = "", .thread = ""
		};
}

struct usp_error *usp_tracks_init(struct usp_tracks *tracks, const struct usp_profile *profile)
{
	struct usp_error *error = usp_graph_init(&tracks->graph, profile);
	if (error)
		return error;
	tracks->unit = usp_profile_string(profile, usp_graph_value_type(tracks->graph.sides).unit);
	assign_samples(tracks);
	drop_common_labels(tracks);
	if (profile->timeline) {
		error = usp_timeline_sort(profile->timeline, tracks->sample_tracks,
					  &tracks->sorted);
	} else if (!(error = usp_timeline_create(&tracks->sorted))) {
		for (size_t i = 0; i < tracks->list.count; i++)
			lay_end_to_end(tracks, &tracks->list.items[i]);
	}
	if (error || (error = usp_timeline_each(tracks->sorted, measure_moment, tracks)))
		return error;
	keep_used_tracks(tracks);
	return NULL;
}

void usp_tracks_deinit(struct usp_tracks *tracks)
{
	usp_graph_deinit(&tracks->graph);
	free(tracks->list.items);
	free(tracks->sample_tracks);
	free(tracks->samples_by_track);
	usp_timeline_destroy(tracks->sorted);
}

struct column {
	FILE *file;
	size_t count;
	void (*write)(FILE *file, const struct usp_moment *moment, void *context);
	void *context;
};

static void write_element(void *context, const struct usp_moment *moment)
{
	struct column *column = context;
	fputs(usp_json_comma(column->count++), column->file);
	column->write(column->file, moment, column->context);
}

struct usp_error *
usp_track_write_column(FILE *file, const struct usp_tracks *tracks, const struct usp_track *track,
		       void (*write)(FILE *file, const struct usp_moment *moment, void *context),
		       void *context)
{
	struct column column = { file, 0, write, context };
	fputc('[', file);
	struct usp_error *error = usp_timeline_each_in(tracks->sorted, track->first_moment,
						       track->moment_count, write_element, &column);
	fputc(']', file);
	return error;
}

void usp_track_process_text(const struct usp_track *track, struct usp_buffer *text)
{
	usp_buffer_printf(text, "%s", *track->process ? track->process : "all");
	if (*track->host || *track->rank)
		usp_buffer_printf(text, " (%s%s%s%s)", track->host,
				  *track->host && *track->rank ? ", " : "",
				  *track->rank ? "rank " : "", track->rank);
}
