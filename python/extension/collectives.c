/* The collectives as methods of Comm. They take the C calls' arguments, with the stream first. */
#include "extension.h"

#include <ferry/collectives.h>

/* The stream, both buffers and their size. */
#define BUFFERS "O&O&O&O&"

typedef struct {
    fy_py_call_t call;
    ferry_stream_t stream;
    void *send, *recv;
    size_t size;
    int numbers[3]; /* those of type, reduction and root that the call has */
} collective_t;

static bool enter(PyObject *self, fy_py_call_t *call)
{
    fy_terms_t terms = ((fy_py_comm_t *)self)->collective_terms;
    if (!fy_py_enter((fy_py_comm_t *)self, call))
        return false;
    fy_terms.label = terms.label;
    fy_terms.timeout = terms.timeout ? terms.timeout : fy_terms.timeout;
    return true;
}

static bool begin(PyObject *self, PyObject *arguments, const char *format, collective_t *c)
{
    return PyArg_ParseTuple(arguments, format, fy_py_to_stream, &c->stream, fy_py_to_address,
                            &c->send, fy_py_to_address, &c->recv, fy_py_to_size, &c->size,
                            &c->numbers[0], &c->numbers[1], &c->numbers[2]) &&
           enter(self, &c->call);
}

PyObject *fy_py_barrier(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, "O&", &c))
        return NULL;
    return fy_py_finish(&c.call, ferry_barrier(c.call.handle, c.stream));
}

PyObject *fy_py_broadcast(PyObject *self, PyObject *arguments)
{
    collective_t c;
    int root;
    if (!PyArg_ParseTuple(arguments, "O&O&O&i", fy_py_to_stream, &c.stream, fy_py_to_address,
                          &c.recv, fy_py_to_size, &c.size, &root) ||
        !enter(self, &c.call))
        return NULL;
    return fy_py_finish(&c.call, ferry_broadcast(c.call.handle, c.recv, c.size, root, c.stream));
}

PyObject *fy_py_gather(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS "i", &c))
        return NULL;
    return fy_py_finish(
        &c.call, ferry_gather(c.call.handle, c.send, c.recv, c.size, c.numbers[0], c.stream));
}

PyObject *fy_py_scatter(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS "i", &c))
        return NULL;
    return fy_py_finish(
        &c.call, ferry_scatter(c.call.handle, c.send, c.recv, c.size, c.numbers[0], c.stream));
}

PyObject *fy_py_all_gather(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS, &c))
        return NULL;
    return fy_py_finish(&c.call, ferry_all_gather(c.call.handle, c.send, c.recv, c.size, c.stream));
}

static bool read_layout(PyObject *list, size_t count, size_t *layout)
{
    if ((size_t)PyList_Size(list) != count) {
        PyErr_Format(PyExc_ValueError, "the layout must have %zu items", count);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!fy_py_to_size(PyList_GetItem(list, (Py_ssize_t)i), &layout[i]))
            return false;
    }
    return true;
}

/* The list has the bytes of each rank's block, or is empty on a rank that receives nothing. */
static PyObject *gather_uneven(PyObject *self, PyObject *arguments, bool rooted)
{
    size_t ranks = (size_t)((fy_py_comm_t *)self)->size;
    collective_t c;
    PyObject *list;
    PyObject *result = NULL;
    int root = 0;
    if (!PyArg_ParseTuple(arguments, rooted ? BUFFERS "O!i" : BUFFERS "O!", fy_py_to_stream,
                          &c.stream, fy_py_to_address, &c.send, fy_py_to_address, &c.recv,
                          fy_py_to_size, &c.size, &PyList_Type, &list, &root))
        return NULL;
    size_t *sizes = NULL;
    if (PyList_Size(list) && !(sizes = PyMem_Calloc(ranks, sizeof *sizes)))
        return PyErr_NoMemory();
    if ((!sizes || read_layout(list, ranks, sizes)) && enter(self, &c.call))
        result = fy_py_finish(&c.call, rooted ? ferry_gather_v(c.call.handle, c.send, c.size,
                                                               c.recv, sizes, NULL, root, c.stream)
                                              : ferry_all_gather_v(c.call.handle, c.send, c.size,
                                                                   c.recv, sizes, NULL, c.stream));
    PyMem_Free(sizes);
    return result;
}

PyObject *fy_py_gather_v(PyObject *self, PyObject *arguments)
{
    return gather_uneven(self, arguments, true);
}

PyObject *fy_py_all_gather_v(PyObject *self, PyObject *arguments)
{
    return gather_uneven(self, arguments, false);
}

/* The list holds the sends' bytes and offsets, then the receives', each with an item per rank. */
PyObject *fy_py_all_to_all_v(PyObject *self, PyObject *arguments)
{
    size_t ranks = (size_t)((fy_py_comm_t *)self)->size;
    collective_t c;
    PyObject *list;
    PyObject *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O!", fy_py_to_stream, &c.stream, fy_py_to_address,
                          &c.send, fy_py_to_address, &c.recv, &PyList_Type, &list))
        return NULL;
    size_t *layout = PyMem_Calloc(4 * ranks, sizeof *layout);
    if (!layout)
        return PyErr_NoMemory();
    if (read_layout(list, 4 * ranks, layout) && enter(self, &c.call))
        result = fy_py_finish(
            &c.call, ferry_all_to_all_v(c.call.handle, c.send, layout, layout + ranks, c.recv,
                                        layout + 2 * ranks, layout + 3 * ranks, c.stream));
    PyMem_Free(layout);
    return result;
}

PyObject *fy_py_reduce(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS "iii", &c))
        return NULL;
    return fy_py_finish(&c.call, ferry_reduce(c.call.handle, c.send, c.recv, c.size, c.numbers[0],
                                              c.numbers[1], c.numbers[2], c.stream));
}

PyObject *fy_py_all_reduce(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS "ii", &c))
        return NULL;
    return fy_py_finish(&c.call, ferry_all_reduce(c.call.handle, c.send, c.recv, c.size,
                                                  c.numbers[0], c.numbers[1], c.stream));
}

PyObject *fy_py_reduce_scatter(PyObject *self, PyObject *arguments)
{
    collective_t c;
    if (!begin(self, arguments, BUFFERS "ii", &c))
        return NULL;
    return fy_py_finish(&c.call, ferry_reduce_scatter(c.call.handle, c.send, c.recv, c.size,
                                                      c.numbers[0], c.numbers[1], c.stream));
}

PyObject *fy_py_create_premul_sum(PyObject *module, PyObject *arguments)
{
    (void)module;
    void *scalar;
    int type;
    int mode;
    ferry_reduction_t reduction;
    if (!PyArg_ParseTuple(arguments, "O&ii", fy_py_to_address, &scalar, &type, &mode))
        return NULL;
    ferry_status_t status = ferry_reduction_create_premul_sum(scalar, type, mode, &reduction);
    return status == FERRY_OK ? PyLong_FromLong(reduction)
                              : fy_py_raise(status, ferry_last_error());
}

PyObject *fy_py_destroy_reduction(PyObject *module, PyObject *arguments)
{
    (void)module;
    int reduction;
    if (!PyArg_ParseTuple(arguments, "i", &reduction))
        return NULL;
    ferry_status_t status = ferry_reduction_destroy(reduction);
    return status == FERRY_OK ? Py_NewRef(Py_None) : fy_py_raise(status, ferry_last_error());
}
