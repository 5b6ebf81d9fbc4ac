/* What libFuzzer calls. $YONDER_FUZZ_TARGET names the target. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	static const struct target *target;

	if (!target) {
		const char *name = getenv("YONDER_FUZZ_TARGET");

		require(name);
		for (target = targets; target->name && strcmp(target->name, name);)
			target++;
		require(target->name);
	}
	target->run((struct input){ bytes, length });
	return 0;
}
