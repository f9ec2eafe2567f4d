// The Python module. It checks each job's geometry, and is the only file that sees Python objects.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernel.h"

static const char *const OUTCOME_NAMES[OUTCOMES] = {
    [OK] = "kernel",
    [OK_WITH_ENTRY_POINTS] = "kernel with entry points",
    [OK_FROM_PIXELS] = "kernel resize",
    [NOT_JPEG] = "not a JPEG",
    [PROGRESSIVE] = "progressive",
    [OTHER_CODING] = "not baseline",
    [OTHER_COLOURS] = "CMYK or RGB",
    [OTHER_SAMPLING] = "unusual sampling",
    [IRREGULAR_HEADER] = "irregular header",
    [IRREGULAR_SCAN] = "irregular scan",
    [OTHER_LAYOUT] = "unusual array layout",
    [NO_MEMORY] = "out of memory",
};

// A job, and the buffers that keep its memory alive while the GIL is released.
typedef struct {
    Job job;
    Outcome outcome;
    Py_buffer *buffers;
    int buffer_count;
} Task;

static Py_buffer *hold_buffer(Task *task, PyObject *object, int flags) {
    Py_buffer *buffer = &task->buffers[task->buffer_count];
    if (PyObject_GetBuffer(object, buffer, flags) < 0)
        return NULL;
    task->buffer_count++;
    return buffer;
}

static Bytes bytes_of(const Py_buffer *buffer) {
    return (Bytes){buffer->buf, (size_t)buffer->len};
}

static bool read_pixels(Pixels *pixels, const Py_buffer *buffer) {
    if (buffer->ndim < 2 || buffer->ndim > 3 || (buffer->format && strcmp(buffer->format, "B")))
        return false;
    Py_ssize_t channels = buffer->ndim == 3 ? buffer->shape[2] : 1;
    if (MAX(buffer->shape[0], buffer->shape[1]) > MAX_LENGTH || !channels ||
        channels > MAX_CHANNELS)
        return false;
    *pixels = (Pixels){.data = buffer->buf,
                       .height = (int)buffer->shape[0],
                       .width = (int)buffer->shape[1],
                       .channels = (int)channels,
                       .row_stride = buffer->strides[0],
                       .pixel_stride = buffer->strides[1],
                       .channel_stride = buffer->ndim == 3 ? buffer->strides[2] : 1};
    return true;
}

// The `parse_` functions give false with an exception set. A job to hand back is no exception.

static bool parse_source(Task *task, PyObject *source, PyObject *points) {
    Job *job = &task->job;
    Py_buffer *buffer = hold_buffer(task, source, PyBUF_RECORDS_RO);
    if (!buffer)
        return false;
    if (!PyBytes_Check(source)) {
        task->outcome = read_pixels(&job->pixels, buffer) ? OK : OTHER_LAYOUT;
        return true;
    }
    job->jpeg = bytes_of(buffer);
    task->outcome = read_header(&job->header, job->jpeg);
    job->pixels = (Pixels){.height = job->header.height, .width = job->header.width, .channels = 3};
    if (points == Py_None)
        return true;
    if ((buffer = hold_buffer(task, points, PyBUF_SIMPLE)))
        job->entry_points = bytes_of(buffer);
    return buffer != NULL;
}

static bool span_fits(Span span, int source_length, int out_length) {
    return 0 <= span.start && span.start < span.stop && span.stop <= source_length &&
           0 <= span.low && span.low < span.high && span.high <= span.size &&
           span.size <= MAX_LENGTH && span.high - span.low == out_length;
}

static bool parse_crop(Task *task, Crop *crop, PyObject *record) {
    PyObject *out;
    Span *down = &crop->down, *across = &crop->across;
    if (!PyArg_Parse(record, "(O(iiiiip)(iiiiip)i)", &out, &down->start, &down->stop, &down->size,
                     &down->low, &down->high, &down->flip, &across->start, &across->stop,
                     &across->size, &across->low, &across->high, &across->flip, &crop->filter))
        return false;
    Py_buffer *buffer = hold_buffer(task, out, PyBUF_RECORDS);
    if (!buffer)
        return false;
    const Pixels *source = &task->job.pixels;
    if (!read_pixels(&crop->out, buffer) || !has_packed_rows(&crop->out)) {
        task->outcome = OTHER_LAYOUT;
    } else if (!span_fits(*down, source->height, crop->out.height) ||
               !span_fits(*across, source->width, crop->out.width) ||
               crop->out.channels != source->channels ||
               (crop->filter != BILINEAR && crop->filter != BICUBIC)) {
        PyErr_Format(
            PyExc_ValueError,
            "A crop does not fit its source of %d x %d x %d and its output of %d x %d x %d.",
            source->height, source->width, source->channels, crop->out.height, crop->out.width,
            crop->out.channels);
        return false;
    }
    return true;
}

static bool parse_crops(Task *task, PyObject *source, PyObject *points, PyObject *crops) {
    Py_ssize_t count = PyTuple_Size(crops);
    if (count < 1 || count > MAX_LENGTH) {
        PyErr_Format(PyExc_ValueError, "A job cannot have %zd crops.", count);
        return false;
    }
    task->job.crop_count = (int)count;
    task->job.crops = PyMem_Calloc((size_t)count, sizeof(Crop));
    task->buffers = PyMem_Calloc((size_t)count + 2, sizeof(Py_buffer));
    if (!task->job.crops || !task->buffers)
        return PyErr_NoMemory() != NULL;
    bool is_parsed = parse_source(task, source, points);
    for (Py_ssize_t number = 0; number < count && is_parsed && task->outcome == OK; number++)
        is_parsed = parse_crop(task, &task->job.crops[number], PyTuple_GetItem(crops, number));
    return is_parsed;
}

static bool parse_task(Task *task, PyObject *record) {
    PyObject *source, *points, *crops;
    if (!PyArg_Parse(record, "(OOO)", &source, &points, &crops) ||
        !(crops = PySequence_Tuple(crops)))
        return false;
    bool is_parsed = parse_crops(task, source, points, crops);
    Py_DECREF(crops);
    return is_parsed;
}

static void release_task(Task *task) {
    for (int number = 0; number < task->buffer_count; number++)
        PyBuffer_Release(&task->buffers[number]);
    PyMem_Free(task->buffers);
    PyMem_Free(task->job.crops);
}

// Gives the list, or drops it and gives NULL if there is no item.
static PyObject *with_item(PyObject *list, Py_ssize_t index, PyObject *item) {
    if (item && PyList_SetItem(list, index, item) == 0)
        return list;
    Py_DECREF(list);
    return NULL;
}

static PyObject *run_tasks(Task *tasks, Py_ssize_t count, const Py_buffer *scratch, bool avx2) {
    Memory memory = {.buffer = scratch->buf, .size = (size_t)scratch->len};
    PyThreadState *thread = PyEval_SaveThread();
    for (Task *task = tasks; task < tasks + count; task++)
        if (task->outcome == OK)
            task->outcome = render(&task->job, &memory, avx2);
    PyEval_RestoreThread(thread);
    PyObject *names = PyList_New(count);
    for (Py_ssize_t index = 0; index < count && names; index++)
        names = with_item(names, index, PyUnicode_FromString(OUTCOME_NAMES[tasks[index].outcome]));
    return names;
}

static PyObject *python_render(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *jobs, *names = NULL;
    Py_buffer scratch;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "O!w*p", &PyTuple_Type, &jobs, &scratch, &avx2))
        return NULL;
    Py_ssize_t count = PyTuple_Size(jobs), parsed = 0;
    Task *tasks = PyMem_Calloc((size_t)count, sizeof(Task));
    if (!tasks)
        PyErr_NoMemory();
    while (tasks && parsed < count && parse_task(&tasks[parsed], PyTuple_GetItem(jobs, parsed)))
        parsed++;
    if (tasks && parsed == count)
        names = run_tasks(tasks, count, &scratch, avx2 && cpu_has_avx2());
    for (Py_ssize_t index = 0; tasks && index < count; index++)
        release_task(&tasks[index]);
    PyMem_Free(tasks);
    PyBuffer_Release(&scratch);
    return names;
}

static PyObject *size_or_reason(PyObject *value) {
    Header header;
    Outcome outcome = NOT_JPEG;
    if (PyBytes_Check(value)) {
        Bytes jpeg = {(const uint8_t *)PyBytes_AsString(value), (size_t)PyBytes_Size(value)};
        outcome = read_header(&header, jpeg);
    }
    if (outcome != OK)
        return PyUnicode_FromString(OUTCOME_NAMES[outcome]);
    return Py_BuildValue("ii", header.height, header.width);
}

static PyObject *python_read_sizes(PyObject *Py_UNUSED(module), PyObject *values) {
    if (!(values = PySequence_Tuple(values)))
        return NULL;
    PyObject *sizes = PyList_New(PyTuple_Size(values));
    for (Py_ssize_t index = 0; index < PyTuple_Size(values) && sizes; index++)
        sizes = with_item(sizes, index, size_or_reason(PyTuple_GetItem(values, index)));
    Py_DECREF(values);
    return sizes;
}

static PyObject *python_find_entry_points(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *data;
    Py_ssize_t data_size;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "y#p", &data, &data_size, &avx2))
        return NULL;
    Bytes jpeg = {(const uint8_t *)data, (size_t)data_size};
    uint8_t *found = PyMem_Malloc(room_for_entry_points(jpeg));
    if (!found)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    size_t size = find_entry_points(jpeg, found, avx2 && cpu_has_avx2());
    PyEval_RestoreThread(thread);
    PyObject *points = size == SIZE_MAX
                           ? PyErr_NoMemory()
                           : PyBytes_FromStringAndSize((char *)found, (Py_ssize_t)size);
    PyMem_Free(found);
    return points;
}

static PyMethodDef METHODS[] = {
    {"render", python_render, METH_VARARGS, NULL},
    {"read_sizes", python_read_sizes, METH_O, NULL},
    {"find_entry_points", python_find_entry_points, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__kernel(void) {
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddIntConstant(module, "has_avx2", cpu_has_avx2()) < 0)
        Py_CLEAR(module);
    return module;
}
