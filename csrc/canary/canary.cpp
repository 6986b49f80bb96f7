// The smallest thing that is still a torch extension. It needs Python's and torch's headers,
// torch's C++ ABI, and as new a libstdc++ as anything that includes torch/extension.h.
#include <Python.h>
#include <c10/util/Exception.h>

#include <condition_variable>
#include <string>

// Never called: it is here for the symbol, which gcc 12 gave a new version.
void canary_wait(std::condition_variable& condition, std::unique_lock<std::mutex>& lock) {
    condition.wait(lock);
}

// Passes a std::string into libc10 and an exception back out.
static PyObject* echo(PyObject*, PyObject* text) {
    try {
        TORCH_CHECK(false, std::string(PyUnicode_AsUTF8(text)));
    } catch (const c10::Error& error) {
        return PyUnicode_FromString(error.what_without_backtrace());
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"echo", echo, METH_O, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opdoctor_canary", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_opdoctor_canary() { return PyModule_Create(&definition); }
