#include "base/memo.h"
#include "check.h"

#include <pthread.h>

enum { WORDS = 4, KEYS = 40, THREADS = 3, STEPS = 100000 };

static struct usp_memo memo;

// Each put has words that tell its key and agree with one another.
static void *churn(void *argument)
{
	uint64_t seed = *(uint64_t *)argument, hits = 0, words[WORDS];
	for (int step = 0; step < STEPS; step++) {
		uint64_t key = 1 + check_random(&seed) % KEYS;
		if (usp_memo_get(&memo, key, words)) {
			hits++;
			for (size_t i = 1; i < WORDS; i++)
				CHECK_EQ(words[i], words[0] + key * i);
		}
		words[0] = check_random(&seed);
		for (size_t i = 1; i < WORDS; i++)
			words[i] = words[0] + key * i;
		usp_memo_put(&memo, key, words);
	}
	CHECK(hits > STEPS / 10);
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];
	uint64_t seeds[THREADS] = { 1, 2, 3 };
	usp_memo_init(&memo, 16, WORDS);
	for (size_t i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, churn, &seeds[i]) == 0);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	usp_memo_deinit(&memo);
	return 0;
}
