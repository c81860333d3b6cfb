/* Taking the GIL on the engine's threads. */
#include "binding.h"

#include "base/thread.h"

static _Thread_local PyThreadState *own_state;

static void leave_python(void) {
    if (!Py_IsInitialized())
        return;
    PyEval_RestoreThread(own_state);
    PyGILState_Release(PyGILState_UNLOCKED);
}

/* A thread of the engine becomes an ordinary Python thread for the rest of its job, so it keeps its
 * threading.local() values from sample to sample. */
PyGILState_STATE fl_py_enter(void) {
    if (!PyGILState_GetThisThreadState() && fl_thread_lend(leave_python)) {
        PyGILState_Ensure();
        own_state = PyEval_SaveThread();
    }
    return PyGILState_Ensure();
}

void fl_py_release(void *object) {
    /* A thread that was stuck may come back after the interpreter has gone. */
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}
