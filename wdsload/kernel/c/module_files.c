// What packing does to many files at once, each with one release of the GIL.
#include "module.h"

#include <errno.h>
#ifndef _WIN32
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>
#endif

// The contents of a tuple of bytes, to be freed with PyMem_Free. NULL if an error is set.
static Bytes *contents_of(PyObject *values) {
    Bytes *contents = PyMem_Calloc((size_t)PyTuple_Size(values), sizeof(Bytes));
    if (!contents)
        PyErr_NoMemory();
    for (Py_ssize_t index = 0; contents && index < PyTuple_Size(values); index++) {
        if (!PyBytes_Check(PyTuple_GetItem(values, index))) {
            PyErr_SetString(PyExc_TypeError, "Every value must be bytes.");
            PyMem_Free(contents);
            return NULL;
        }
        contents[index] = bytes_of(PyTuple_GetItem(values, index));
    }
    return contents;
}

// False unless one read gives the file, and it has just this size.
static bool read_file(Bytes path, Bytes out) {
#ifdef _WIN32
    (void)path, (void)out;
    return false;
#else
    const char *name = (const char *)path.data;
    int file = strlen(name) == path.size ? open(name, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    char beyond;
    struct iovec parts[2] = {{(void *)out.data, out.size}, {&beyond, 1}};
    ssize_t count = readv(file, parts, 2);
    close(file);
    return count == (ssize_t)out.size;
#endif
}

static PyObject *new_buffers(PyObject *sizes) {
    PyObject *buffers = PyTuple_New(PyTuple_Size(sizes));
    for (Py_ssize_t index = 0; buffers && index < PyTuple_Size(sizes); index++) {
        Py_ssize_t size = PyLong_AsSsize_t(PyTuple_GetItem(sizes, index));
        PyObject *buffer = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, size);
        if (!buffer || PyTuple_SetItem(buffers, index, buffer) < 0)
            Py_CLEAR(buffers);
    }
    return buffers;
}

PyObject *python_read_files(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *paths, *sizes;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &paths, &PyTuple_Type, &sizes))
        return NULL;
    Py_ssize_t count = MIN(PyTuple_Size(paths), PyTuple_Size(sizes));
    PyObject *buffers = new_buffers(sizes);
    Bytes *outs = buffers ? contents_of(buffers) : NULL, *names = outs ? contents_of(paths) : NULL;
    PyObject *values = names ? PyList_New(count) : NULL;
    if (values) {
        PyThreadState *thread = PyEval_SaveThread();
        for (Py_ssize_t index = 0; index < count; index++)
            if (!read_file(names[index], outs[index]))
                outs[index].data = NULL;
        PyEval_RestoreThread(thread);
        for (Py_ssize_t index = 0; index < count; index++) {
            PyObject *value = outs[index].data ? PyTuple_GetItem(buffers, index) : Py_None;
            PyList_SetItem(values, index, Py_NewRef(value));
        }
    }
    PyMem_Free(names);
    PyMem_Free(outs);
    Py_XDECREF(buffers);
    return values;
}

// Fills a table of uint64, but for the short values.
PyObject *python_checksums(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *values;
    Py_buffer table;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "O!w*p", &PyTuple_Type, &values, &table, &avx2))
        return NULL;
    uint64_t *checksums = table.buf;
    Py_ssize_t count = MIN(PyTuple_Size(values), table.len / (Py_ssize_t)sizeof *checksums);
    Bytes *contents = contents_of(values);
    if (contents) {
        PyThreadState *thread = PyEval_SaveThread();
        for (Py_ssize_t index = 0; index < count; index++)
            if (contents[index].size > SHORT_MEMBER)
                checksums[index] = checksum_of(contents[index], 0, avx2 && cpu_has_avx2());
        PyEval_RestoreThread(thread);
    }
    PyObject *result = contents ? Py_NewRef(Py_None) : NULL;
    PyMem_Free(contents);
    PyBuffer_Release(&table);
    return result;
}

static PyObject *list_of(const Bytes *contents, size_t count) {
    PyObject *values = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; values && index < count; index++) {
        Bytes bytes = contents[index];
        PyObject *value = PyBytes_FromStringAndSize((char *)bytes.data, (Py_ssize_t)bytes.size);
        if (!value || PyList_SetItem(values, (Py_ssize_t)index, value) < 0)
            Py_CLEAR(values);
    }
    return values;
}

PyObject *python_find_entry_points(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *values;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &values, &avx2))
        return NULL;
    Bytes *jpegs = contents_of(values);
    if (!jpegs)
        return NULL;
    size_t count = (size_t)PyTuple_Size(values);
    Memory memory = {0};
    PyThreadState *thread = PyEval_SaveThread();
    Bytes *points = find_entry_points(jpegs, count, &memory, avx2 && cpu_has_avx2());
    PyEval_RestoreThread(thread);
    PyObject *result = points ? list_of(points, count) : PyErr_NoMemory();
    release_memory(&memory);
    PyMem_Free(jpegs);
    return result;
}
