/*
 * A region as a local buffer. This maps the start of the region "notes", prints the note there, and
 * replaces it. The length and the text change together, whenever either side crashes.
 *
 *   yonder serve DIRECTORY --listen 127.0.0.1:7477
 *   mapping 127.0.0.1:7477 'a new note'
 */
#include "example.h"

struct note {
	uint8_t length;
	char text[UINT8_MAX];
};

int main(int argc, char **argv)
{
	struct yd_client *client;
	struct yd_remote *remote;
	struct yd_mapping *mapping;
	struct note *note;
	void *memory;

	if (argc != 3 || strlen(argv[2]) > sizeof(note->text))
		errx(2, "usage: mapping HOST:PORT NOTE (of up to 255 bytes)");
	check(yd_client_connect(argv[1], NULL, &client));
	check(yd_client_open(client, "notes",
			     YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = 4096),
			     &remote));
	check(yd_mapping_open(remote, 0, sizeof(*note), &mapping, &memory));
	note = memory;
	printf("the note was '%.*s'\n", note->length, note->text);

	note->length = (uint8_t)strlen(argv[2]);
	memcpy(note->text, argv[2], note->length);
	check(yd_mapping_commit(mapping, note, offsetof(struct note, text) + note->length));

	check(yd_mapping_close(mapping));
	check(yd_client_close(client));
	return 0;
}
