/* The targets in libyonder-forward. In their program, libyonder is a mock. */
#include "messages.h"

const struct target targets[] = {
	{ "forward_compute", fuzz_forward_compute },
	{ "forward_io", fuzz_forward_io },
	{ NULL },
};

const char *last_error(void)
{
	return yd_forward_last_error();
}
