/* link.h on the functions of the same names in python.py, which loads this. Each is given NumPy
 * arrays that were made once, as a Python program's would be. */
#include <Python.h>

#include "../fail.h"
#include "../link.h"

enum { ARRAYS_MAX = 4093 };

static struct array {
    const void *start;
    size_t bytes;
    PyObject *object;
} arrays[ARRAYS_MAX];

static PyObject *must(PyObject *result) {
    if (result) return result;
    PyErr_Print();
    FAIL("%s raised an exception", "Python");
}

static PyObject *named(const char *name) {
    return must(PyObject_GetAttrString(PyImport_AddModule("__main__"), name));
}

static PyObject *array(const void *start, size_t bytes) {
    size_t home = (size_t)start / sizeof(float) + bytes;
    for (size_t probe = 0; probe < ARRAYS_MAX; probe++) {
        struct array *known = &arrays[(home + probe) % ARRAYS_MAX];
        if (!known->object)
            *known = (struct array){
                start, bytes, must(PyObject_CallFunction(named("array_at"), "nn", start, bytes))};
        if (known->start == start && known->bytes == bytes) return known->object;
    }
    FAIL("more than %d different buffers", ARRAYS_MAX);
}

/* The interpreter keeps the numbers up to 256 for ever, and no rank is larger. */
#define RANK(number) PyLong_FromLong(number)

#define CALL(...)                                                                                  \
    do {                                                                                           \
        static PyObject *function;                                                                 \
        if (!function) function = named(__func__);                                                 \
        PyObject *arguments[] = {NULL, __VA_ARGS__};                                               \
        size_t given = sizeof arguments / sizeof *arguments - 1;                                   \
        Py_DECREF(must(PyObject_Vectorcall(function, arguments + 1, given, NULL)));                \
    } while (0)

static int rank, size;

/* python.py joins before it calls main, and leaves after. */
void link_join(void) {
    rank = (int)PyLong_AsLong(must(PyObject_GetAttrString(named("group"), "rank")));
    size = (int)PyLong_AsLong(must(PyObject_GetAttrString(named("group"), "size")));
}

void link_leave(void) {}
int link_rank(void) { return rank; }
int link_size(void) { return size; }
void link_progress(void) { CALL(); }

void link_send(const void *in, size_t bytes, int to) { CALL(array(in, bytes), RANK(to)); }
void link_recv(void *out, size_t bytes, int from) { CALL(array(out, bytes), RANK(from)); }
void link_start_send(const void *in, size_t bytes, int to) { CALL(array(in, bytes), RANK(to)); }
void link_start_recv(void *out, size_t bytes, int from) { CALL(array(out, bytes), RANK(from)); }
void link_wait_all(void) { CALL(); }
void link_barrier(void) { CALL(); }

void link_allreduce(const void *in, void *out, size_t count) {
    CALL(array(in, count * sizeof(float)), array(out, count * sizeof(float)));
}

void link_allgather(const void *in, void *out, size_t share) {
    CALL(array(in, share * sizeof(float)), array(out, (size_t)size * share * sizeof(float)));
}

void link_broadcast(void *data, size_t count) { CALL(array(data, count * sizeof(float))); }
