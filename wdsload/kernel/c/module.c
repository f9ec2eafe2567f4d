// The Python module, and its smaller functions. It has no state, so it needs no GIL.
#include "module.h"

static void read_size(Bytes file, bool is_mask, int32_t row[3]) {
    Header header = {0};
    Pixels mask = {0};
    if (is_mask)
        row[0] = read_mask_header(&mask, file) ? OK : NOT_JPEG;
    else
        row[0] = (int32_t)read_header(&header, file);
    row[1] = is_mask ? mask.height : header.height;
    row[2] = is_mask ? mask.width : header.width;
}

// Fills a table of int32 with each value's outcome, height and width.
static PyObject *python_read_sizes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { WORTH_RELEASING = 64 }; // values; their headers are seldom in the CPU's cache
    PyObject *values;
    Py_buffer table;
    int are_masks;
    if (!PyArg_ParseTuple(arguments, "O!pw*", &PyTuple_Type, &values, &are_masks, &table))
        return NULL;
    int32_t(*rows)[3] = table.buf;
    Py_ssize_t count = MIN(PyTuple_Size(values), table.len / (Py_ssize_t)sizeof *rows);
    Bytes *files = PyMem_Calloc((size_t)count, sizeof(Bytes));
    for (Py_ssize_t index = 0; files && index < count; index++)
        if (PyBytes_Check(PyTuple_GetItem(values, index)))
            files[index] = bytes_of(PyTuple_GetItem(values, index));
    PyThreadState *thread = count >= WORTH_RELEASING ? PyEval_SaveThread() : NULL;
    for (Py_ssize_t index = 0; files && index < count; index++)
        read_size(files[index], are_masks, rows[index]);
    if (thread)
        PyEval_RestoreThread(thread);
    PyObject *result = files ? Py_NewRef(Py_None) : PyErr_NoMemory();
    PyMem_Free(files);
    PyBuffer_Release(&table);
    return result;
}

static PyObject *python_look_up_floats(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer pixels, tables, out;
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &pixels, &tables, &out))
        return NULL;
    Py_ssize_t size = sizeof(float), channels = tables.len / size / 256;
    bool fits = 1 <= channels && channels <= MAX_CHANNELS && out.len / size == pixels.len;
    if (fits) {
        PyThreadState *thread = PyEval_SaveThread();
        look_up_floats(pixels.buf, (size_t)pixels.len, (int)channels, tables.buf, out.buf);
        PyEval_RestoreThread(thread);
    } else {
        PyErr_SetString(PyExc_ValueError, "The pixels, tables and floats do not fit each other.");
    }
    PyBuffer_Release(&pixels);
    PyBuffer_Release(&tables);
    PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef METHODS[] = {
    {"render", python_render, METH_VARARGS, NULL},
    {"read_sizes", python_read_sizes, METH_VARARGS, NULL},
    {"read_members", python_read_members, METH_VARARGS, NULL},
    {"split_entry_points", python_split_entry_points, METH_VARARGS, NULL},
    {"read_files", python_read_files, METH_VARARGS, NULL},
    {"checksums", python_checksums, METH_VARARGS, NULL},
    {"find_entry_points", python_find_entry_points, METH_VARARGS, NULL},
    {"look_up_floats", python_look_up_floats, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddIntConstant(module, "has_avx2", cpu_has_avx2()) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
