/* Times the cases named on the command line over whichever contender it was linked with.
 * Rank 0 prints one line of JSON for each. */
#include "fail.h"
#include "link.h"
#include "measure.h"
#include "stage.h"
#include "variants.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "usage: compare [--batch-ms MS] [--batches N] [--timeout SECONDS] [--cpus A,B] "
    "[--across-hosts] OPERATION:BYTES:malloc|alloc[+VARIANT]...[:HOPELESS_NS]...\n"
    "variants: unaligned, inplace, fresh, nonblocking, inflight, alone, and types from i8 to f64";

enum { MESSAGE_BYTES_MAX = 1 << 30 };
enum buffer_kind { FROM_MALLOC, FROM_ALLOC, BUFFER_KINDS };

struct options {
    struct pace pace;
    struct stage_settings stage;
    int timeout_seconds;
};

struct timed_case {
    const char *name;
    const struct operation *operation;
    size_t bytes;
    char words[64]; /* the kind of buffer and the variants */
    struct variant variant;
    double hopeless_ns; /* if no batch is faster, larger sizes of the same work are skipped */
    bool is_skipped;
};

static struct options parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"batch-ms", required_argument, NULL, 'm'}, {"batches", required_argument, NULL, 'n'},
        {"timeout", required_argument, NULL, 't'},  {"cpus", required_argument, NULL, 'c'},
        {"across-hosts", no_argument, NULL, 'h'},   {0},
    };
    struct options options = {{3e6, 3}, {false, {0, 1}}, 60};
    int *cpus = options.stage.cpus;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'm') options.pace.batch_ns = atof(optarg) * 1e6;
        else if (option == 'n') options.pace.batches = atoi(optarg);
        else if (option == 't') options.timeout_seconds = atoi(optarg);
        else if (option == 'h') options.stage.across_hosts = true;
        else if (option != 'c' || sscanf(optarg, "%d,%d", &cpus[0], &cpus[1]) != 2)
            FAIL("%s", USAGE);
    }
    if (optind == argc || !(options.pace.batch_ns > 0) || options.timeout_seconds < 0)
        FAIL("%s", USAGE);
    if (options.pace.batches < 1 || options.pace.batches > BATCHES_MAX)
        FAIL("--batches goes from 1 to %d", BATCHES_MAX);
    if (cpus[0] == cpus[1]) FAIL("--cpus names CPU %d twice", cpus[0]);
    return options;
}

static struct timed_case parse_case(const char *text) {
    struct timed_case parsed = {.name = text, .hopeless_ns = INFINITY};
    char operation[32];
    int fields = sscanf(text, "%31[^:]:%zu:%63[^:]:%lf", operation, &parsed.bytes, parsed.words,
                        &parsed.hopeless_ns);
    if (fields < 3) FAIL("%s", USAGE);
    if (!(parsed.operation = operation_named(operation))) FAIL("no operation named %s", operation);
    if (parsed.bytes > MESSAGE_BYTES_MAX) FAIL("%s: the size must be at most 1 GiB", text);
    parsed.variant = variant_parse(parsed.words, parsed.operation, parsed.bytes);
    return parsed;
}

static enum buffer_kind kind_of(const struct timed_case *timed) {
    return timed->variant.is_from_alloc ? FROM_ALLOC : FROM_MALLOC;
}

static char *obtain(enum buffer_kind kind, size_t bytes) {
    if (!bytes) return NULL;
    char *buffer = kind == FROM_ALLOC ? link_alloc(bytes) : malloc(bytes);
    if (!buffer) FAIL("no memory for %zu bytes", bytes);
    return buffer;
}

/* All ranks see the same times, so they agree on this. */
static bool is_hopeless(const struct timed_case *timed, const struct measurement *measurement) {
    for (int i = 0; i < measurement->batch_count; i++)
        if (measurement->batches[i].unit_ns <= timed->hopeless_ns) return false;
    return true;
}

static void skip_larger(const struct timed_case *hopeless, struct timed_case *cases, int count) {
    for (struct timed_case *other = cases; other < cases + count; other++)
        if (other->operation == hopeless->operation && other->bytes > hopeless->bytes &&
            strcmp(other->words, hopeless->words) == 0)
            other->is_skipped = true;
}

static void print(const struct timed_case *timed, const struct measurement *measurement) {
    printf("{\"case\": \"%s\", \"hopeless\": %s, \"tcp_bytes\": %.2f, \"batches\": [", timed->name,
           is_hopeless(timed, measurement) ? "true" : "false", measurement->tcp_bytes_per_unit);
    for (int i = 0; i < measurement->batch_count; i++) {
        const struct batch *batch = &measurement->batches[i];
        printf("%s{\"ns\": %.2f, \"calls\": %" PRIu64 ", \"probe_ns\": [%.0f, %.0f]}", i ? ", " : "",
               batch->unit_ns, batch->calls, batch->probe_before_ns, batch->probe_after_ns);
    }
    puts("]}");
    fflush(stdout);
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    int case_count = argc - optind;
    struct timed_case cases[case_count];
    size_t capacity[BUFFER_KINDS] = {0};
    for (int i = 0; i < case_count; i++) {
        cases[i] = parse_case(argv[optind + i]);
        size_t bytes = variant_buffer_bytes(&cases[i].variant, cases[i].operation, cases[i].bytes);
        if (bytes > capacity[kind_of(&cases[i])]) capacity[kind_of(&cases[i])] = bytes;
    }

    /* A rank that hangs ends itself, even if its launcher is gone or on another host. */
    alarm((unsigned)options.timeout_seconds);
    link_join();
    stage_open(&options.stage);
    char *in[BUFFER_KINDS], *out[BUFFER_KINDS];
    for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
        in[kind] = obtain(kind, capacity[kind]);
        out[kind] = obtain(kind, capacity[kind]);
    }

    struct call call = {.rank = link_rank(), .ranks = link_size()};
    for (const struct timed_case *timed = cases; timed < cases + case_count; timed++) {
        if (timed->is_skipped) continue;
        if (timed->operation->pair_only && call.ranks != 2) FAIL("%s needs 2 ranks", timed->name);
        alarm((unsigned)options.timeout_seconds);
        call.in = in[kind_of(timed)];
        call.out = out[kind_of(timed)];
        call.element = timed->variant.element;
        call.count = timed->bytes / call.element->bytes;
        call.is_timed_alone = timed->variant.is_timed_alone;
        call.share = call.count > (size_t)call.ranks ? call.count / (size_t)call.ranks : 1;
        struct measurement measurement;
        const struct operation *varied = variant_begin(&timed->variant, timed->operation, &call);
        measure(varied, &call, &options.pace, &measurement);
        variant_end();
        if (call.rank == 0) print(timed, &measurement);
        if (is_hopeless(timed, &measurement)) skip_larger(timed, cases, case_count);
    }

    free(in[FROM_MALLOC]);
    free(out[FROM_MALLOC]);
    if (in[FROM_ALLOC]) link_free(in[FROM_ALLOC]), link_free(out[FROM_ALLOC]);
    link_leave();
    return 0;
}
