/* Limits that take thousands of requests to reach, and that no link affects. */
#include <unistd.h>

#include "site.h"

static void test_the_limit_of_open_regions(void **state)
{
	struct site site = SITE(.shares = true);
	struct yd_client *client = site_connect(&site);
	struct yd_remote *remote = NULL;
	const struct yd_open_options *creating = YD_OPTIONS(yd_open_options, .flags = YD_CREATE);

	for (int i = 0; i < YD_OPEN_MAX; i++)
		remote = open_region(client, "sealed");
	assert_rc(yd_client_open(client, "new", creating, &remote), -EMFILE);
	assert_contains(yd_last_error(), "4096");
	assert_int_equal(access(site_path(&site, "new"), F_OK), -1);
	assert_ok(yd_remote_close(remote));
	assert_usable(client);
	assert_ok(yd_client_close(client));
	site_stop(&site);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_the_limit_of_open_regions) };

	return run_all(tests);
}
