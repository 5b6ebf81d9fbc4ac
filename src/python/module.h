/*
 * The extension yonder._yonder. It keeps the library's rules whatever Python code does; the package
 * in python/yonder is the interface that users see.
 *
 * Unless its comment says otherwise, a function here needs the GIL, and one that returns NULL or -1
 * has raised an exception.
 */
#ifndef YD_PYTHON_MODULE_H
#define YD_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yonder/core.h>

/* Casts a function to the type that a PyMethodDef holds. */
#define PY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

extern PyTypeObject *py_endpoint_type, *py_operation_type, *py_remote_type, *py_lock_type,
	*py_region_type;
extern PyType_Spec py_endpoint_spec, py_operation_spec, py_remote_spec, py_lock_spec,
	py_region_spec, py_server_spec;

extern PyTypeObject *py_block_type;
extern PyType_Spec py_heap_spec, py_block_spec;

/* Grows in the child of a fork. An object of an earlier generation belongs to an ancestor. */
extern unsigned py_generation;

/* The process's one context. */
struct yd_context *py_context(void);

/* Each raises, and returns NULL. status is a negative errno. */
PyObject *py_raise(int status, const char *message);
PyObject *py_raise_last_error(int status);
PyObject *py_raise_timeout(int status, const char *message);
PyObject *py_raise_inherited(void);

/* In the headers of Python 3.12, Py_RETURN_NONE takes no reference, which Python 3.11 needs. */
static inline PyObject *py_none(void)
{
	return Py_NewRef(Py_None);
}

/* operation.c: the module's function post_and_wait(). */
PyObject *py_post_and_wait(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* The end of a tp_dealloc. */
void py_free(void *object);

/* Converters for "O&". */
int py_to_u64(PyObject *object, void *u64);
int py_to_size(PyObject *object, void *size);
int py_to_unsigned(PyObject *object, void *number);
int py_to_ms(PyObject *seconds, void *ms); /* None is -1 */
/* For an option, where the library would take 0 for its default. */
int py_to_positive_ms(PyObject *seconds, void *ms);
int py_to_link(PyObject *name, void *link);
int py_to_encrypt(PyObject *name, void *encrypt);
/* Gives new bytes, or NULL for None. */
int py_to_path(PyObject *path, void *bytes);

static inline const char *py_path_text(PyObject *bytes)
{
	return bytes ? PyBytes_AsString(bytes) : NULL;
}

#endif
