/*
 * A sorted, linked list of words that outlives its program and its server. It is made of ordinary
 * pointers, in a recoverable heap, and is found again by the tag of its head. The edits of one run
 * are one commit: if any of them is wrong, or either side crashes, none is made.
 *
 *   yonder serve DIRECTORY --listen 127.0.0.1:7477
 *   heap 127.0.0.1:7477 +pear +apple +fig
 *   heap 127.0.0.1:7477 -pear
 */
#include "example.h"

enum { TAG_HEAD = 1 };

struct word {
	struct word *next;
	char text[];
};

static struct yd_heap *heap;

/* The link at which the word is, or belongs. */
static struct word **find(struct word **link, const char *text)
{
	while (*link && strcmp((*link)->text, text) < 0)
		link = &(*link)->next;
	return link;
}

static void insert(struct word **link, const char *text)
{
	size_t size = strlen(text) + 1;
	struct word *word;
	void *block;

	check(yd_heap_alloc(heap, sizeof(*word) + size, 0, &block));
	word = block;
	memcpy(word->text, text, size);
	word->next = *link;
	*link = word;
}

static bool edit(struct word **head, const char *order)
{
	struct word **link = find(head, *order ? order + 1 : order), *word = *link;

	if (*order == '+') {
		insert(link, order + 1);
		return true;
	}
	if (*order != '-' || !word || strcmp(word->text, order + 1) != 0)
		return false;
	*link = word->next;
	check(yd_heap_free(heap, word));
	return true;
}

/* The head must be committed already, or an abort would take it away too. */
static bool edit_all(struct word **head, char **orders)
{
	for (; *orders; orders++) {
		if (!edit(head, *orders)) {
			warnx("cannot do '%s', so nothing has changed", *orders);
			check(yd_heap_abort(heap));
			return false;
		}
	}
	check(yd_heap_commit(heap));
	return true;
}

int main(int argc, char **argv)
{
	struct yd_client *client;
	struct yd_remote *remote;
	void *head;
	bool done;

	if (argc < 2)
		errx(2, "usage: heap HOST:PORT [+WORD | -WORD]...");
	check(yd_client_connect(argv[1], NULL, &client));
	check(yd_client_open(client, "words",
			     YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = 1 << 20),
			     &remote));
	check(yd_heap_open(remote, NULL, &heap));
	/* A null pointer on the first run, and the list as it was left on later ones. */
	check(yd_heap_alloc(heap, sizeof(struct word *), TAG_HEAD, &head));
	check(yd_heap_commit(heap));

	done = edit_all(head, argv + 2);
	for (struct word *word = *(struct word **)head; word; word = word->next)
		puts(word->text);

	check(yd_heap_close(heap));
	check(yd_client_close(client));
	return !done;
}
