/* The codes of failures on the wire are frozen, whatever this architecture's errno values are. */
#include <errno.h>

#include "base/error.h"
#include "base/util.h"
#include "copy/error_codes.h"
#include "support/support.h"

static void test_codes(void **state)
{
	static const struct {
		int status;
		uint32_t code;
	} rows[] = {
		{ -EPERM, 1 },	  { -ENOSPC, 28 },     { -ENAMETOOLONG, 36 }, { -EPROTO, 71 },
		{ -EBADMSG, 74 }, { -EOPNOTSUPP, 95 }, { -ESTALE, 116 },      { -EDQUOT, 122 }
	};
	static const uint32_t unknown[] = { 0, 41, 134, 1133, UINT32_MAX };

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_int_equal(yd_copy_encode_errno(rows[i].status), rows[i].code);
		assert_int_equal(yd_copy_decode_errno(rows[i].code), rows[i].status);
	}
	for (size_t i = 0; i < ARRAY_LEN(unknown); i++)
		assert_int_equal(yd_copy_decode_errno(unknown[i]), -EIO);
	assert_int_equal(yd_copy_decode_errno(yd_copy_encode_errno(-4000)), -EIO);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_codes) };

	return run_all(tests);
}
