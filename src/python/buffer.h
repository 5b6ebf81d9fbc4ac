/* The memory of a Python object, by the buffer protocol or by DLPack. */
#ifndef YD_PYTHON_BUFFER_H
#define YD_PYTHON_BUFFER_H

#include "python/module.h"

/* Its references are hidden from the garbage collector, which so never frees memory in use. */
struct py_buffer {
	char *data;
	size_t length;
	bool read_only;
	Py_buffer view;	   /* view.obj is NULL for DLPack, and once released */
	PyObject *capsule; /* DLPack's */
	PyObject *pin;
};

int py_buffers_init(void);

/* The buffer must be zeroed or released. Refuses memory that is not one range of plain bytes. */
int py_buffer_get(PyObject *object, bool writable, struct py_buffer *buffer);
/* Call it before other Python code may run, if the buffer is kept beyond that. */
int py_buffer_pin(struct py_buffer *buffer);
/* Moves a buffer. Exporters may not rely on a view's address. */
void py_buffer_move(struct py_buffer *to, struct py_buffer *from);
/* Harmless on a zeroed or released buffer. May run Python code. */
void py_buffer_release(struct py_buffer *buffer);

/* Copies a sequence or an array of integers from 0 up, into memory for PyMem_Free(). */
uint64_t *py_integers(PyObject *object, const char *name, size_t *count);

#endif
