/* Replays corpus/TARGET.txt: an input on each line, in base64. Lines with # are comments. */
#include <openssl/evp.h>
#include <stdio.h>

#include "fuzz.h"
#include "support/support.h"

static void replay(const struct target *target, const char *line)
{
	uint8_t bytes[8192], *copy;
	size_t size = strlen(line), length;
	int decoded;

	assert_in_range(size, 4, sizeof(bytes) / 3 * 4);
	decoded = EVP_DecodeBlock(bytes, (const uint8_t *)line, (int)size);
	assert_true(decoded > 0);
	length = (size_t)decoded - (line[size - 1] == '=') - (line[size - 2] == '=');
	copy = copy_bytes((struct input){ bytes, length });
	target->run((struct input){ copy, length });
	free(copy);
}

static void test_corpus(void **state)
{
	for (const struct target *target = targets; target->name; target++) {
		char *text = read_file(temp_text(CORPUS "/%s.txt", target->name), NULL), *rest;
		int count = 0;

		for (char *line = strtok_r(text, "\n", &rest); line;
		     line = strtok_r(NULL, "\n", &rest)) {
			if (*line != '#')
				replay(target, line);
			count += *line != '#';
		}
		free(text);
		assert_true(count > 0);
		print_message("%s: %d inputs\n", target->name, count);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_corpus) };

	return run_all(tests);
}
