/* `yonder doctor`: checks this host, and then the server if one is named. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/doctor/doctor.h"
#include "cli/network.h"
#include "core/options.h"

/* If a server is named, problems here are warnings: connecting shows whether they matter. */
static void check_this_host(struct doctor_target *target)
{
	enum yd_link link = target->options.link;
	bool no_server = !target->host, has_adapter;

	doctor_check_process_vm(no_server && (link == YD_LINK_AUTO || link == YD_LINK_SHM));
	has_adapter = doctor_check_adapters(link == YD_LINK_HARDWARE);
	doctor_check_locked_memory(has_adapter, link == YD_LINK_HARDWARE);
	target->has_key =
		doctor_check_key(cli_network.key_file || (no_server && link != YD_LINK_SHM));
	doctor_check_encryption(target->options.encrypt, no_server && link != YD_LINK_SHM);
}

static int check_server(struct doctor_target *target)
{
	struct yd_context *context;
	int rc = yd_context_create(NULL, &context);

	if (rc)
		return rc;
	rc = yd_queue_create(context, &target->options.queue);
	if (rc == 0 && doctor_check_listener(target))
		doctor_check_as_client(target);
	yd_context_destroy(context);
	return rc;
}

static int run(char **operands)
{
	const struct yd_conn_options given = cli_conn_options(NULL);
	struct doctor_target target = { .host = operands[0], .region = "" };
	struct cli_url url;
	int rc;

	if (target.host && !*target.host)
		return cli_usage("HOST is empty");
	if (target.host) {
		if (cli_server_parse(target.host, &url))
			return cli_report_usage();
		target.host = url.address;
		target.region = url.name;
	}
	rc = yd_conn_options_read(&given, &target.options);
	if (rc)
		return cli_report(rc);
	check_this_host(&target);
	if (target.host)
		rc = check_server(&target);
	if (rc == 0)
		rc = doctor_first_failure();
	if (rc == 0)
		puts(target.host ? "\nYonder works with this server."
				 : "\nYonder works on this host.");
	return cli_report(rc);
}

const struct cli_command cli_doctor = {
	.name = "yonder doctor",
	.operands = "[HOST[:PORT] | URL]",
	.summary = "Check this host, and the way to a server",
	.details =
		"Checks process_vm, the RDMA adapters, the locked-memory limit, the key and\n"
		"OpenSSL. With a server, also each stage of connecting, the link that is chosen\n"
		"and why, its protection, and the speed. Each problem comes with a hint. No file\n"
		"is changed at either end.\n\n"
		"The exit status is 0 if Yonder will work, which needs no adapter.\n\n"
		"  yonder doctor\n"
		"  yonder doctor node2:7477\n",
	.max_operands = 1,
	.options = { cli_network_options },
	.run = run,
};
