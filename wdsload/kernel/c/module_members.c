// What is read for a block of samples: their members, with one release of the GIL, and their
// entry points.
#include "module.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

// As NumPy does for its arrays. A large member is then quicker to fill, and to crop.
static void ask_for_huge_pages(uint8_t *data, size_t size) {
#ifdef MADV_HUGEPAGE
    const size_t huge_page = 2 << 20, offset = -(uintptr_t)data % huge_page;
    if (size >= 2 * huge_page)
        madvise(data + offset, (size - offset) / huge_page * huge_page, MADV_HUGEPAGE);
#else
    (void)data, (void)size;
#endif
}

#include <errno.h>
#ifndef _WIN32
#include <sys/uio.h>
#endif

enum { TAR_HEADER = 512 };

// A row of the caller's table. The two sums are filled in here.
typedef struct {
    int64_t offset, size; // of the data, which its header precedes
    uint64_t checksum, header_sum;
} Member;

typedef struct {
    int file; // -1 if the shard's bytes are in `data`
    Py_buffer data;
} Shard;

// Gives 0, an errno, or -1 if the shard ends too soon.
static int fetch(const Shard *shard, Member member, uint8_t *header, uint8_t *out) {
    if (shard->file < 0) {
        if (member.offset > shard->data.len || member.size > shard->data.len - member.offset)
            return -1;
        const uint8_t *data = (const uint8_t *)shard->data.buf + member.offset;
        memcpy(header, data - TAR_HEADER, TAR_HEADER);
        memcpy(out, data, (size_t)member.size);
        return 0;
    }
#ifdef _WIN32
    return ENOSYS;
#else
    for (int64_t done = -TAR_HEADER; done < member.size;) {
        int64_t in_header = MAX(-done, 0), in_data = MAX(done, 0);
        struct iovec parts[2] = {{header + TAR_HEADER - in_header, (size_t)in_header},
                                 {out + in_data, (size_t)MIN(member.size - in_data, 1 << 30)}};
        ssize_t count = preadv(shard->file, parts, 2, member.offset + done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return count ? errno : -1;
        done += MAX(count, 0);
    }
    return 0;
#endif
}

static int read_all(const Shard *shard, Member *members, uint8_t **outs, size_t count, bool avx2) {
    for (size_t index = 0; index < count; index++) {
        Member *member = &members[index];
        uint8_t header[TAR_HEADER];
        int failure = fetch(shard, *member, header, outs[index]);
        if (failure)
            return failure;
        member->header_sum = 0;
        for (int at = 0; at < TAR_HEADER; at += 8)
            member->header_sum += load_64(header + at);
        if (member->size > SHORT_MEMBER)
            member->checksum = checksum_of((Bytes){outs[index], (size_t)member->size}, 0, avx2);
    }
    return 0;
}

static PyObject *new_values(const Member *members, uint8_t **outs, size_t count) {
    PyObject *values = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; values && index < count; index++) {
        PyObject *value = NULL;
        if (members[index].offset < TAR_HEADER || members[index].size < 0)
            PyErr_SetString(PyExc_ValueError, "A member lies before the start of its shard.");
        else
            value = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)members[index].size);
        if (value && PyList_SetItem(values, (Py_ssize_t)index, value) == 0) {
            outs[index] = (uint8_t *)PyBytes_AsString(value);
            ask_for_huge_pages(outs[index], (size_t)members[index].size);
        } else {
            Py_CLEAR(values);
        }
    }
    return values;
}

PyObject *python_read_members(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Shard shard;
    Py_buffer table;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "iy*w*p", &shard.file, &shard.data, &table, &avx2))
        return NULL;
    size_t count = (size_t)table.len / sizeof(Member);
    uint8_t **outs = PyMem_Calloc(count, sizeof(uint8_t *));
    PyObject *values = outs ? new_values(table.buf, outs, count) : PyErr_NoMemory();
    if (values) {
        PyThreadState *thread = PyEval_SaveThread();
        int failure = read_all(&shard, table.buf, outs, count, avx2 && cpu_has_avx2());
        PyEval_RestoreThread(thread);
        if (failure) {
            Py_CLEAR(values);
            errno = failure;
            failure < 0 ? PyErr_SetNone(PyExc_EOFError) : (void)PyErr_SetFromErrno(PyExc_OSError);
        }
    }
    PyMem_Free(outs);
    PyBuffer_Release(&table);
    PyBuffer_Release(&shard.data);
    return values;
}

// Puts one field's points into its list, which has None for the other samples.
static bool store_points(PyObject *columns, Bytes field, Bytes points, Py_ssize_t row,
                         Py_ssize_t rows) {
    PyObject *name =
        PyUnicode_DecodeUTF8((const char *)field.data, (Py_ssize_t)field.size, "surrogateescape");
    PyObject *column = name ? Py_XNewRef(PyDict_GetItem(columns, name)) : NULL;
    if (name && !column && (column = PyList_New(rows))) {
        for (Py_ssize_t index = 0; index < rows; index++)
            PyList_SetItem(column, index, Py_NewRef(Py_None));
        if (PyDict_SetItem(columns, name, column) < 0)
            Py_CLEAR(column);
    }
    PyObject *value =
        column ? PyBytes_FromStringAndSize((const char *)points.data, (Py_ssize_t)points.size)
               : NULL;
    bool is_stored = value && PyList_SetItem(column, row, value) == 0;
    Py_XDECREF(name);
    Py_XDECREF(column);
    return is_stored;
}

// A record is a checksum, and then for each field two sizes, its name and its points.
enum { CHECKSUM = 8, SIZES = 8 };

static bool is_sound(Bytes record, uint64_t seed, bool avx2) {
    if (record.size <= CHECKSUM + SHORT_MEMBER)
        return record.size == 0;
    Bytes content = {record.data + CHECKSUM, record.size - CHECKSUM};
    return load_64(record.data) == checksum_of(content, seed, avx2);
}

static bool store_record(PyObject *columns, Bytes record, Py_ssize_t row, Py_ssize_t rows) {
    for (size_t at = CHECKSUM; at + SIZES <= record.size;) {
        uint64_t sizes = load_64(record.data + at);
        if ((sizes & UINT32_MAX) + (sizes >> 32) > record.size - at - SIZES)
            break;
        Bytes field = {record.data + at + SIZES, (size_t)(sizes & UINT32_MAX)};
        Bytes points = {field.data + field.size, (size_t)(sizes >> 32)};
        if (!store_points(columns, field, points, row, rows))
            return false;
        at += SIZES + field.size + points.size;
    }
    return true;
}

PyObject *python_split_entry_points(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data, table;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "y*y*p", &data, &table, &avx2))
        return NULL;
    const uint64_t *span = table.buf; // each row has a record's start, stop and seed
    Py_ssize_t rows = table.len / (Py_ssize_t)(3 * sizeof *span), damaged = 0;
    PyObject *columns = PyDict_New();
    for (Py_ssize_t row = 0; columns && row < rows; row++, span += 3) {
        bool fits = span[0] <= span[1] && span[1] <= (uint64_t)data.len;
        Bytes record = {(const uint8_t *)data.buf + (fits ? span[0] : 0),
                        (size_t)(span[1] - span[0])};
        if (!fits || !is_sound(record, span[2], avx2 && cpu_has_avx2()))
            damaged++;
        else if (!store_record(columns, record, row, rows))
            Py_CLEAR(columns);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&table);
    return columns ? Py_BuildValue("Nn", columns, damaged) : NULL;
}
