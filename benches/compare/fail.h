#ifndef FAIL_H
#define FAIL_H

#include <stdio.h>
#include <unistd.h>

/* Skips exit handlers, in which a library might wait for ranks that will never come. */
#define FAIL(format, ...) (fprintf(stderr, "compare: " format "\n", __VA_ARGS__), _exit(1))

#endif
