/* Regions: memory from alloc(), and buffers that register() has registered. */
#ifndef YD_PYTHON_REGION_H
#define YD_PYTHON_REGION_H

#include "python/buffer.h"

PyObject *py_region_alloc(PyObject *module, PyObject *size);
PyObject *py_region_register(PyObject *module, PyObject *object);

/* A region that an operation keeps open. */
struct py_region_use {
	struct py_region *owner; /* NULL if there is none */
	struct yd_region *region;
	char *start;
};

/* Finds an open region that holds all of the buffer. Runs no Python code, and never raises. */
bool py_region_use_begin(const struct py_buffer *buffer, struct py_region_use *use);
/* Harmless on a use that is zeroed or has ended. May run Python code. */
void py_region_use_end(struct py_region_use *use);

#endif
