/* The link and the protection that each pair of settings gives, for each kind of connection. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yonder.h>

#include "support/support.h"

#define WAIT_LIMIT_MS 30000

enum kind { BARE, CHANNEL, STORE, KINDS };

struct setting {
	enum kind kind;
	bool apart; /* the ends are on two hosts */
	enum yd_link link;
	bool no_crc;
	enum yd_encrypt server, client;
};

struct outcome {
	enum yd_link link;
	enum yd_protection protection;
	int rc;
	const char *message;
};

static struct outcome expected(const struct setting *setting)
{
	bool server = setting->server == YD_ENCRYPT_REQUIRE;
	bool client = setting->client == YD_ENCRYPT_REQUIRE;
	bool off = setting->server == YD_ENCRYPT_OFF || setting->client == YD_ENCRYPT_OFF;
	bool bare = setting->kind == BARE;

	if (setting->link == YD_LINK_SHM)
		return (struct outcome){ YD_LINK_SHM };
	if (server && !client && (bare || off))
		return (struct outcome){ .rc = -ECONNREFUSED, .message = "requires encryption" };
	if (client && !server && bare)
		return (struct outcome){ .rc = -ECONNRESET, .message = "must require encryption" };
	if (client && off)
		return (struct outcome){ .rc = -ECONNREFUSED, .message = "has encryption off" };
	if (server || client)
		return (struct outcome){ YD_LINK_TCP, YD_PROTECTION_TLS };
	if (setting->link == YD_LINK_AUTO)
		return (struct outcome){ YD_LINK_HARDWARE };
	if (setting->apart && !bare && !off)
		return (struct outcome){ YD_LINK_TCP, YD_PROTECTION_TLS };
	return (struct outcome){ YD_LINK_TCP, setting->apart && !setting->no_crc
						      ? YD_PROTECTION_CRC
						      : YD_PROTECTION_NONE };
}

static void check_conn(struct yd_conn *conn, const struct setting *setting)
{
	struct yd_conn_info info = { .size = sizeof(info) };

	assert_ok(yd_conn_query(conn, &info));
	if (info.link != expected(setting).link || info.protection != expected(setting).protection)
		fail_msg("kind %d, server %d, client %d: link %d, protection %d", setting->kind,
			 setting->server, setting->client, info.link, info.protection);
}

static void accept_one(struct peer *test, struct yd_listener *listener,
		       const struct setting *setting)
{
	struct yd_channel *channel = NULL;
	struct yd_conn *conn = NULL;

	while (setting->kind == BARE ? yd_listener_accept(listener, NULL, 5, &conn)
				     : yd_channel_accept(listener, NULL, 5, &channel))
		if (peer_ready(test)) {
			assert_int_not_equal(expected(setting).rc, 0);
			peer_await(test);
			return;
		}
	assert_ok(channel ? yd_channel_conn(channel, &conn) : yd_conn_start(conn, NULL, 0));
	check_conn(conn, setting);
	peer_signal(test);
	peer_await(test);
	(void)(channel ? yd_channel_close(channel) : yd_conn_close(conn));
}

static void serve_once(struct peer *test, const struct setting *setting)
{
	const struct yd_conn_options *options =
		YD_OPTIONS(yd_conn_options, .link = setting->link, .encrypt = setting->server,
			   .timeout_ms = WAIT_LIMIT_MS);
	char address[YD_ADDRESS_MAX];
	struct yd_listener *listener;
	struct yd_server *server;

	if (setting->kind == STORE) {
		assert_ok(yd_server_start(listen_address(),
					  YD_OPTIONS(yd_server_options, .link = setting->link,
						     .encrypt = setting->server),
					  &server));
		assert_ok(yd_server_address(server, address));
		peer_send_text(test, address);
		peer_await(test);
		assert_ok(yd_server_stop(server));
		return;
	}
	assert_ok((setting->kind == BARE ? yd_listener_open : yd_channel_listen)(
		listen_address(), options, &listener));
	assert_ok(yd_listener_address(listener, address));
	peer_send_text(test, address);
	accept_one(test, listener, setting);
	assert_ok(yd_listener_close(listener));
}

static void connect_once(struct peer *peer, const struct setting *setting)
{
	const struct yd_conn_options *options =
		YD_OPTIONS(yd_conn_options, .link = setting->link, .encrypt = setting->client,
			   .timeout_ms = WAIT_LIMIT_MS);
	const char *address = peer_recv_text(peer);
	struct yd_channel *channel = NULL;
	struct yd_client *client = NULL;
	struct yd_conn *conn = NULL;
	int rc;

	if (setting->kind == BARE) {
		assert_ok(yd_conn_create(address, options, &conn));
		rc = yd_conn_start(conn, NULL, 0);
	} else if (setting->kind == CHANNEL) {
		rc = yd_channel_connect(address, options, &channel);
		rc = rc ? rc : yd_channel_conn(channel, &conn);
	} else {
		rc = yd_client_connect(address, options, &client);
		rc = rc ? rc : yd_client_conn(client, &conn);
	}
	if (rc != expected(setting).rc)
		fail_msg("kind %d, server %d, client %d: %d, %s", setting->kind, setting->server,
			 setting->client, rc, yd_last_error());
	if (rc)
		assert_contains(yd_last_error(), expected(setting).message);
	else
		check_conn(conn, setting);
	if (!rc && !client)
		peer_await(peer);
	peer_signal(peer);
	if (client)
		(void)yd_client_close(client);
	else
		(void)(channel ? yd_channel_close(channel) : yd_conn_close(conn));
}

/* A bare end that takes an adapter does not meet one that stays on the software device. */
static bool ends_meet(const struct setting *setting)
{
	return setting->link != YD_LINK_AUTO || setting->kind != BARE ||
	       (setting->server == YD_ENCRYPT_REQUIRE) == (setting->client == YD_ENCRYPT_REQUIRE);
}

static void for_each_setting(struct peer *other, struct setting setting,
			     void (*run)(struct peer *other, const struct setting *setting))
{
	unsetenv("YONDER_LINK");
	setenv("YONDER_CRC", setting.no_crc ? "off" : "", 1);
	for (setting.kind = 0; setting.kind < KINDS; setting.kind++)
		for (setting.server = 0; setting.server <= YD_ENCRYPT_OFF; setting.server++)
			for (setting.client = 0; setting.client <= YD_ENCRYPT_OFF; setting.client++)
				if (ends_meet(&setting))
					run(other, &setting);
}

static void serve_each(struct peer *test, const void *setting)
{
	for_each_setting(test, *(const struct setting *)setting, serve_once);
}

static void test_settings(void **state)
{
	const struct setting *setting = *state;
	struct peer *peer = (setting->apart ? peer_start : peer_start_local)(serve_each, setting,
									     sizeof(*setting));

	for_each_setting(peer, *setting, connect_once);
	peer_join(peer);
}

#define SETTING(name, ...) TEST_WITH(name, test_settings, struct setting, __VA_ARGS__)

int main(void)
{
	const struct CMUnitTest one_host[] = {
		SETTING("shm", .link = YD_LINK_SHM),
		SETTING("TCP within a host", .link = YD_LINK_TCP),
	};
	const struct CMUnitTest two_hosts[] = {
		SETTING("TCP between hosts", .apart = true, .link = YD_LINK_TCP),
		SETTING("without CRC", .apart = true, .link = YD_LINK_TCP, .no_crc = true),
	};
	const struct CMUnitTest adapters[] = { SETTING("adapters", .apart = true) };

	if (!getenv("YONDER_TEST_PEER_HOST"))
		return run_all(one_host);
	return link_is("hardware") ? run_all(adapters) : run_all(two_hosts);
}
