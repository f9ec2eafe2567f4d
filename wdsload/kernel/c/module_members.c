// What is read for a block of samples: their members, with one release of the GIL, and their
// entry points.
#include "module.h"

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
        if (value && PyList_SetItem(values, (Py_ssize_t)index, value) == 0)
            outs[index] = (uint8_t *)PyBytes_AsString(value);
        else
            Py_CLEAR(values);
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

// A record is a checksum, and then for each field two sizes, its name and its points. Gives a dict,
// or None if the record is damaged.
static PyObject *points_by_field(Bytes record, uint64_t seed, bool avx2) {
    enum { CHECKSUM = 8, SIZES = 8 };
    if (record.size &&
        (record.size <= CHECKSUM + SHORT_MEMBER ||
         load_64(record.data) !=
             checksum_of((Bytes){record.data + CHECKSUM, record.size - CHECKSUM}, seed, avx2)))
        return Py_NewRef(Py_None);
    PyObject *found = PyDict_New();
    for (size_t at = CHECKSUM; found && at + SIZES <= record.size;) {
        uint64_t name_size = load_64(record.data + at) & UINT32_MAX;
        uint64_t size = load_64(record.data + at) >> 32;
        const char *start = (const char *)record.data + at + SIZES;
        if (name_size + size > record.size - at - SIZES)
            break;
        PyObject *name = PyUnicode_DecodeUTF8(start, (Py_ssize_t)name_size, "surrogateescape");
        PyObject *points =
            name ? PyBytes_FromStringAndSize(start + name_size, (Py_ssize_t)size) : NULL;
        if (!points || PyDict_SetItem(found, name, points) < 0)
            Py_CLEAR(found);
        Py_XDECREF(name);
        Py_XDECREF(points);
        at += SIZES + (size_t)(name_size + size);
    }
    return found;
}

PyObject *python_split_entry_points(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data, table;
    int avx2;
    if (!PyArg_ParseTuple(arguments, "y*y*p", &data, &table, &avx2))
        return NULL;
    const uint64_t *rows = table.buf; // each has a record's start, stop and seed
    Py_ssize_t count = table.len / (Py_ssize_t)(3 * sizeof *rows);
    PyObject *records = PyList_New(count);
    for (Py_ssize_t index = 0; records && index < count; index++, rows += 3) {
        PyObject *found;
        if (rows[0] <= rows[1] && rows[1] <= (uint64_t)data.len) {
            Bytes record = {(const uint8_t *)data.buf + rows[0], (size_t)(rows[1] - rows[0])};
            found = points_by_field(record, rows[2], avx2 && cpu_has_avx2());
        } else {
            found = Py_NewRef(Py_None);
        }
        if (!found || PyList_SetItem(records, index, found) < 0)
            Py_CLEAR(records);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&table);
    return records;
}
