/* ferry._core: the C calls on raw addresses, and the lifetime of the objects behind them.
 *
 * The GIL guards every field here. It is released for each call into Ferry that can block. */
#ifndef FERRY_PYTHON_EXTENSION_H
#define FERRY_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/list.h"

#include <ferry.h>

typedef struct {
    PyObject ob_base;
    ferry_comm_t *handle; /* NULL once it is being closed */
    int rank, size, local_rank, local_size;
    int64_t timeout;    /* the deadline of a host wait, in nanoseconds */
    unsigned calls;     /* threads that use `handle` without the GIL */
    fy_list_t requests; /* those that have not ended; the list owns a reference to each */
    size_t pending, reap_at;
    PyObject *quarantine; /* owners of buffers that a failed transfer may still touch */
    PyObject *cause;      /* (status, text) of an abort that this module made */
    PyObject *unseen;     /* (status, text) of the first failure that nobody asked about */
    bool has_raised;
} fy_py_comm_t;

/* ---- module.c ---- */

/** Raises the exception of `status`. Returns NULL, as do the other functions that raise. */
PyObject *fy_py_raise(ferry_status_t status, const char *text);

/** A converter for "O&": None is no stream, and an integer is a cudaStream_t. */
int fy_py_to_stream(PyObject *object, void *stream);

/** Converters for "O&" that refuse negative numbers. */
int fy_py_to_address(PyObject *object, void *address);
int fy_py_to_size(PyObject *object, void *size);

/** Returns the text of a function that behaves like snprintf. */
PyObject *fy_py_text(size_t (*write)(void *context, char *text, size_t capacity), void *context);

/* ---- comm.c ---- */

extern PyType_Spec fy_py_comm_spec;

/** Brackets calls into Ferry, which run without the GIL. */
typedef struct {
    fy_py_comm_t *comm;
    ferry_comm_t *handle;
    PyThreadState *thread;
} fy_py_call_t;

/** Raises and returns false if the communicator is closed. */
bool fy_py_enter(fy_py_comm_t *comm, fy_py_call_t *call);
void fy_py_leave(const fy_py_call_t *call);

/** Leaves the call, and returns None or raises. */
PyObject *fy_py_finish(const fy_py_call_t *call, ferry_status_t status);

/** Raises a failure of `comm`. An abort that this module made is reported as its cause. */
PyObject *fy_py_comm_raise(fy_py_comm_t *comm, ferry_status_t status, const char *text);

/** Aborts `comm` for a cause that Ferry does not know. */
void fy_py_comm_fail(fy_py_comm_t *comm, ferry_status_t status, const char *text);

/** Lets other threads run for a moment. */
void fy_py_pause(void);

/* ---- request.c ---- */

extern PyType_Spec fy_py_request_spec;
extern PyTypeObject *fy_py_request_type;

PyObject *fy_py_send(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *fy_py_recv(PyObject *self, PyObject *const *arguments, Py_ssize_t count);

/** Ends the finished requests that the caller has dropped, which releases their buffers. */
void fy_py_reap(fy_py_comm_t *comm);

/** Waits for the transfers that a stream waits for. Returns false if a signal handler raised. */
bool fy_py_await_streams(fy_py_comm_t *comm);

/** Before ferry_comm_destroy: ends the requests that have finished, and detaches the others. */
void fy_py_detach_all(fy_py_comm_t *comm, ferry_comm_t *handle);

/** After it: ends the detached ones. */
void fy_py_end_all(fy_py_comm_t *comm, bool drained);

/* ---- collectives.c ---- */

PyObject *fy_py_barrier(PyObject *self, PyObject *arguments);
PyObject *fy_py_broadcast(PyObject *self, PyObject *arguments);
PyObject *fy_py_gather(PyObject *self, PyObject *arguments);
PyObject *fy_py_scatter(PyObject *self, PyObject *arguments);
PyObject *fy_py_all_gather(PyObject *self, PyObject *arguments);
PyObject *fy_py_gather_v(PyObject *self, PyObject *arguments);
PyObject *fy_py_all_gather_v(PyObject *self, PyObject *arguments);
PyObject *fy_py_all_to_all_v(PyObject *self, PyObject *arguments);
PyObject *fy_py_reduce(PyObject *self, PyObject *arguments);
PyObject *fy_py_all_reduce(PyObject *self, PyObject *arguments);
PyObject *fy_py_reduce_scatter(PyObject *self, PyObject *arguments);

/** Functions of the module. */
PyObject *fy_py_create_premul_sum(PyObject *module, PyObject *arguments);
PyObject *fy_py_destroy_reduction(PyObject *module, PyObject *arguments);

#endif
