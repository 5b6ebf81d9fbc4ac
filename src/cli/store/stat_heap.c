#include "cli/store/stat_heap.h"

#include <stdio.h>

#include "cli/io.h"

int cli_heap_examine(struct yd_remote *remote, bool verify, struct cli_heap *heap)
{
	struct yd_heap *copy = NULL;
	int rc;

	*heap = (struct cli_heap){ 0 };
	rc = yd_heap_summarize(remote, &heap->summary);
	if (!verify)
		return 0; /* a region that cannot be read is still described */
	if (!rc)
		rc = yd_heap_open(remote,
				  YD_OPTIONS(yd_heap_options,
					     .flags = YD_HEAP_READ_ONLY | YD_HEAP_ANY_ADDRESS),
				  &copy);
	if (!rc)
		rc = yd_heap_verify(copy);
	heap->verified = !rc;
	yd_error_save(&heap->damage, rc);
	yd_heap_close(copy);
	return rc == -EBADMSG && heap->summary.is_heap ? 0 : yd_error_raise(&heap->damage);
}

void cli_heap_print_json(const struct cli_heap *heap)
{
	const struct yd_heap_summary *summary = &heap->summary;

	if (!summary->is_heap)
		return;
	printf(", \"heap\": {\"version\": %" PRIu32, summary->version);
	if (summary->valid)
		printf(", \"address\": \"%#" PRIx64 "\", \"size\": %" PRIu64 ", \"top\": %" PRIu64,
		       summary->address, summary->length, summary->top);
	printf(", \"verified\": %s", heap->verified ? "true" : "false");
	if (heap->damage.status) {
		fputs(", \"damage\": ", stdout);
		cli_print_json_string(heap->damage.text);
	}
	putchar('}');
}

void cli_heap_print_text(const struct cli_heap *heap)
{
	const struct yd_heap_summary *summary = &heap->summary;

	if (!summary->is_heap)
		return;
	printf("heap:       version %" PRIu32, summary->version);
	if (summary->valid)
		printf(", %" PRIu64 " bytes at %#" PRIx64 ", top at %" PRIu64 "\n", summary->length,
		       summary->address, summary->top);
	else
		puts(", with a header that is damaged or not understood");
	if (heap->verified || heap->damage.status)
		printf("verified:   %s\n", heap->verified ? "yes" : "no");
}
