/* Taking the GIL on the engine's threads. */
#include "binding.h"

#include "base/thread_group.h"

#include <signal.h>

static _Thread_local PyThreadState *own_state;

static void leave_python(void) {
    if (!Py_IsInitialized())
        return;
    PyEval_RestoreThread(own_state);
    PyGILState_Release(PyGILState_UNLOCKED);
}

/* A thread of the engine becomes an ordinary Python thread for the rest of its life. It keeps its
 * threading.local() values from sample to sample, and programs that it starts do not inherit
 * blocked signals. */
PyGILState_STATE fl_py_enter(void) {
    if (!PyGILState_GetThisThreadState() && fl_thread_group_at_return(leave_python)) {
        sigset_t none;
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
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
