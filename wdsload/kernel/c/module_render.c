// render(): several threads call it with the same tables, and each takes jobs until none is left.
// Nothing in the tables is trusted.
#include "module.h"

// A row of the table of crops, as wdsload/kernel/__init__.py describes it.
typedef struct {
    int32_t out, frame;
    Span down, across;
    int32_t filter, padding, fill[MAX_CHANNELS], first_step, steps;
} CropRow;

typedef struct {
    Bytes file, entry_points;
    Py_buffer pixels;
} Source;

// All that a call needs once it has released the GIL.
typedef struct {
    Source *sources;
    Py_buffer *outs;
    Py_ssize_t source_count, out_count;
    Py_buffer first_crops, crops, steps, progress, scratch;
    int step_columns, avx2;
} Call;

// Takes the last three axes, as H x W x C.
static bool read_pixels(Pixels *pixels, const Py_buffer *buffer, int axes) {
    if (buffer->ndim != axes || (buffer->format && strcmp(buffer->format, "B")))
        return false;
    const Py_ssize_t *shape = buffer->shape + axes - 3, *strides = buffer->strides + axes - 3;
    if (MAX(shape[0], shape[1]) > MAX_LENGTH || shape[2] < 1 || shape[2] > MAX_CHANNELS)
        return false;
    *pixels = (Pixels){buffer->buf, (int)shape[0], (int)shape[1], (int)shape[2],
                       strides[0],  strides[1],    strides[2]};
    return true;
}

static bool span_fits(Span span, int source_length, int out_length) {
    return 0 <= span.start && span.start < span.stop && span.stop <= source_length &&
           0 < span.size && span.size <= MAX_LENGTH && -MAX_LENGTH <= span.low &&
           span.low <= 2 * MAX_LENGTH && 0 < out_length && span.high == span.low + out_length;
}

static bool read_crop(Crop *crop, CropRow row, const Call *call, const Pixels *source) {
    Py_ssize_t step_rows = call->steps.len / (Py_ssize_t)sizeof(double) / call->step_columns;
    if (row.out < 0 || row.out >= call->out_count || row.first_step < 0 || row.steps < 0 ||
        row.steps > step_rows - row.first_step)
        return false;
    const Py_buffer *out = &call->outs[row.out];
    *crop = (Crop){.down = row.down, .across = row.across, .filter = row.filter};
    if (!read_pixels(&crop->out, out, 4) || row.frame < 0 || row.frame >= out->shape[0])
        return false;
    crop->out.row_stride = crop->out.width * crop->out.channels; // it is contiguous
    crop->out.data += (ptrdiff_t)row.frame * crop->out.height * crop->out.row_stride;
    crop->padding = row.padding;
    for (int channel = 0; channel < MAX_CHANNELS; channel++)
        crop->fill[channel] = (uint8_t)row.fill[channel];
    const double *table = call->steps.buf;
    crop->steps = (Steps){table + (ptrdiff_t)row.first_step * call->step_columns, row.steps,
                          call->step_columns};
    return crop->out.channels == source->channels && BILINEAR <= row.filter &&
           row.filter <= NEAREST && span_fits(row.down, source->height, crop->out.height) &&
           span_fits(row.across, source->width, crop->out.width);
}

static Outcome run_job(const Call *call, Py_ssize_t number, Huffman *huffman, Memory *memory) {
    const Source *source = &call->sources[number];
    Job job = {.entry_points = source->entry_points, .huffman = huffman};
    if (source->file.data && read_mask_header(&job.pixels, source->file)) {
        Outcome outcome = decode_mask(&job.pixels, source->file, memory);
        if (outcome != OK)
            return outcome;
    } else if (source->file.data) {
        job.jpeg = source->file;
        Outcome outcome = read_header(&job.header, job.jpeg);
        if (outcome != OK)
            return outcome;
        job.pixels =
            (Pixels){.height = job.header.height, .width = job.header.width, .channels = 3};
    } else if (!read_pixels(&job.pixels, &source->pixels, 3)) {
        return BAD_JOB;
    }
    int32_t bounds[2];
    memcpy(bounds, (const int32_t *)call->first_crops.buf + number, sizeof bounds);
    if (bounds[0] < 0 || bounds[1] <= bounds[0] ||
        bounds[1] > call->crops.len / (Py_ssize_t)sizeof(CropRow))
        return BAD_JOB;
    job.crop_count = bounds[1] - bounds[0];
    if (!(job.crops = allocate(memory, (size_t)job.crop_count, sizeof(Crop))))
        return NO_MEMORY;
    const CropRow *rows = (const CropRow *)call->crops.buf + bounds[0];
    for (int index = 0; index < job.crop_count; index++)
        if (!read_crop(&job.crops[index], rows[index], call, &job.pixels))
            return BAD_JOB;
    return render(&job, memory, call->avx2);
}

// `progress` has the number of the next job, and then each job's outcome.
static void run_jobs(const Call *call) {
    Memory memory = {.buffer = call->scratch.buf, .size = (size_t)call->scratch.len};
    Huffman *huffman = new_huffman(&memory);
    Memory kept = memory;
    int32_t *progress = call->progress.buf;
    for (int32_t number; (number = take_next(progress)) >= 0 && number < call->source_count;) {
        progress[1 + number] =
            (int32_t)(huffman ? run_job(call, number, huffman, &memory) : NO_MEMORY);
        release_since(&memory, kept);
    }
    release_memory(&memory);
}

static bool hold_buffers(Call *call, PyObject *sources, PyObject *entry_points, PyObject *outs) {
    Py_ssize_t count = PyTuple_Size(sources), word = sizeof(int32_t);
    if (PyTuple_Size(entry_points) != count || call->first_crops.len != word * (count + 1) ||
        call->progress.len != word * (count + 1) || call->step_columns < 1) {
        PyErr_SetString(PyExc_ValueError, "The tables do not fit the number of sources.");
        return false;
    }
    if (!(call->sources = PyMem_Calloc((size_t)count, sizeof(Source))) ||
        !(call->outs = PyMem_Calloc((size_t)PyTuple_Size(outs), sizeof(Py_buffer))))
        return PyErr_NoMemory() != NULL;
    for (; call->source_count < count; call->source_count++) {
        Source *source = &call->sources[call->source_count];
        PyObject *value = PyTuple_GetItem(sources, call->source_count);
        PyObject *points = PyTuple_GetItem(entry_points, call->source_count);
        if (PyBytes_Check(points))
            source->entry_points = bytes_of(points);
        if (PyBytes_Check(value))
            source->file = bytes_of(value);
        else if (PyObject_GetBuffer(value, &source->pixels, PyBUF_RECORDS_RO) < 0)
            return false;
    }
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT;
    for (; call->out_count < PyTuple_Size(outs); call->out_count++)
        if (PyObject_GetBuffer(PyTuple_GetItem(outs, call->out_count), &call->outs[call->out_count],
                               flags) < 0)
            return false;
    return true;
}

PyObject *python_render(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources, *entry_points, *outs;
    Call call = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O!y*y*y*iw*w*p", &PyTuple_Type, &sources, &PyTuple_Type,
                          &entry_points, &PyTuple_Type, &outs, &call.first_crops, &call.crops,
                          &call.steps, &call.step_columns, &call.progress, &call.scratch,
                          &call.avx2))
        return NULL;
    call.avx2 = call.avx2 && cpu_has_avx2();
    bool is_ready = hold_buffers(&call, sources, entry_points, outs);
    if (is_ready) {
        PyThreadState *thread = PyEval_SaveThread();
        run_jobs(&call);
        PyEval_RestoreThread(thread);
    }
    for (Py_ssize_t index = 0; index < call.source_count; index++)
        PyBuffer_Release(&call.sources[index].pixels);
    for (Py_ssize_t index = 0; index < call.out_count; index++)
        PyBuffer_Release(&call.outs[index]);
    PyMem_Free(call.sources);
    PyMem_Free(call.outs);
    Py_buffer *tables[] = {&call.first_crops, &call.crops, &call.steps, &call.progress,
                           &call.scratch};
    for (size_t index = 0; index < sizeof tables / sizeof *tables; index++)
        PyBuffer_Release(tables[index]);
    return is_ready ? Py_NewRef(Py_None) : NULL;
}
