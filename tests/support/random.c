/* Repeatable test data. */
#include <stdlib.h>

#include "support/internal.h"

uint64_t test_seed(void)
{
	const char *text = getenv("YONDER_TEST_SEED");

	return text ? strtoull(text, NULL, 0) : 7477;
}

/* SplitMix64, which takes any state, zero included. */
uint64_t random_next(uint64_t *state)
{
	uint64_t bits = *state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
	return random_next(state) % bound;
}

void fill_pattern(void *buffer, size_t length, uint64_t seed)
{
	uint8_t *bytes = buffer;
	uint64_t word;

	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word)) {
		word = random_next(&seed);
		memcpy(bytes, &word, sizeof(word));
	}
	word = random_next(&seed);
	if (length)
		memcpy(bytes, &word, length);
}

void support_check_pattern(const void *buffer, size_t length, uint64_t seed, const char *file,
			   int line)
{
	const uint8_t *got = buffer;
	uint64_t word = 0;
	const uint8_t *want = (const uint8_t *)&word;
	size_t at = 0;

	for (; at < length; at += sizeof(word)) {
		word = random_next(&seed);
		if (length - at < sizeof(word) || memcmp(got + at, want, sizeof(word)) != 0)
			break;
	}
	while (at < length && got[at] == want[at % sizeof(word)])
		at++;
	if (at == length)
		return;
	print_error("byte %zu of %zu is 0x%02x, not 0x%02x\n", at, length, got[at],
		    want[at % sizeof(word)]);
	_fail(file, line);
}
