#include "forward/definitions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* With an attribute's values. SIZE_MAX stands for any size that no list can hold. */
static size_t definition_size(const struct yd_definition *definition)
{
	size_t count = definition->kind == YD_DEFINE_ATT ? (size_t)definition->length : 0;

	if (count > YD_DEFINITIONS_MAX)
		return SIZE_MAX;
	return sizeof(*definition) + yd_padded(count * yd_type_size(definition->type));
}

int yd_definitions_add(struct yd_definitions *list, const struct yd_definition *definition,
		       const char *name, struct yd_definition **added)
{
	size_t size = definition_size(definition);

	if (!name || !*name || strlen(name) > NC_MAX_NAME)
		return yd_forward_fail(-EINVAL, "a name has from 1 to %d bytes", NC_MAX_NAME);
	if (size > YD_DEFINITIONS_MAX - list->length)
		return yd_forward_fail(-E2BIG, "a file has at most 256 MiB of definitions");
	if (size > list->capacity - list->length) {
		size_t capacity = 2 * list->length + size;
		uint8_t *bytes = realloc(list->bytes, capacity);

		if (!bytes)
			return yd_forward_fail(-ENOMEM, "out of memory for a definition");
		list->bytes = bytes;
		list->capacity = capacity;
	}
	*added = memset(list->bytes + list->length, 0, size);
	**added = *definition;
	memcpy((*added)->name, name, strlen(name) + 1);
	list->length += size;
	return 0;
}

void yd_definitions_clear(struct yd_definitions *list)
{
	free(list->bytes);
	*list = (struct yd_definitions){ 0 };
}

int yd_definitions_visit(const void *bytes, size_t length,
			 int (*visit)(void *argument, const struct yd_definition *definition),
			 void *argument)
{
	int rc = 0;

	for (size_t at = 0; !rc && at < length;) {
		const struct yd_definition *definition =
			(const void *)((const uint8_t *)bytes + at);

		if (length - at < sizeof(*definition) ||
		    definition_size(definition) > length - at ||
		    !memchr(definition->name, 0, sizeof(definition->name)) ||
		    (size_t)definition->ndims > YD_FORWARD_DIMS_MAX)
			return yd_forward_fail(-EBADMSG, "a definition is malformed");
		rc = visit(argument, definition);
		at += definition_size(definition);
	}
	return rc;
}
