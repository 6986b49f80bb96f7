"""C++ that breaks an op as it loads. Pass it to Machine.compile_with."""


def on_load(statement):
    return (
        "#include <csignal>\n#include <cstdio>\n#include <cstdlib>\n#include <unistd.h>\n"
        f"__attribute__((constructor)) static void injected_fault() {{ {statement}; }}\n"
    )


SEGFAULT = on_load("volatile int* volatile nowhere = nullptr; *nowhere = 1")
HANG = on_load("for (;;) pause()")
