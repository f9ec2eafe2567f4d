// The files called module*.c are the only ones that see Python objects.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernel.h"

// Of an object that is known to be bytes.
INLINE Bytes bytes_of(PyObject *object) {
    return (Bytes){(const uint8_t *)PyBytes_AsString(object), (size_t)PyBytes_Size(object)};
}

PyObject *python_render(PyObject *module, PyObject *arguments);
PyObject *python_read_members(PyObject *module, PyObject *arguments);
PyObject *python_split_entry_points(PyObject *module, PyObject *arguments);
PyObject *python_read_files(PyObject *module, PyObject *arguments);
PyObject *python_checksums(PyObject *module, PyObject *arguments);
PyObject *python_find_entry_points(PyObject *module, PyObject *arguments);
