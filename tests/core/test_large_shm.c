/* A region above 4 GiB. An adapter would pin all of it, so this runs on the software device. */
#include "pair.h"

static void test_offsets_above_4_gib(void **state)
{
	const size_t length = 5 * KIB * MIB, offset = 4 * KIB * MIB - 3;
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	char seen[8];
	struct end end;

	pair_open(&end, &(struct shape){ .length = length });
	memcpy(end.memory + length - 8, "distant", 8);
	assert_ok(yd_post_write(end.remote, offset, end.region, length - 8, 8, 0, 1));
	expect_done(&end, 1, 0);
	pair_peek(&end, offset, 8, seen);
	assert_string_equal(seen, "distant");
	assert_ok(yd_write64(end.remote, length - 8, 1));
	assert_rc(yd_write64(end.remote, length, 1), -ERANGE);
	assert_rc(yd_region_export(end.region, end.conn, YD_DESCRIPTOR_BUFFER_ATTR, descriptor,
				   &(size_t){ 0 }),
		  -EOVERFLOW);
	assert_rc(yd_post_send(end.conn, &(struct yd_span){ end.region, 0, length }, 1, NULL, 0, 0),
		  -EMSGSIZE);
	pair_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_offsets_above_4_gib) };

	return run_all(tests);
}
