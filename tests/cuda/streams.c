/* Streams and events. Neither is ever freed, so that a stale handle is noticed. */
#include "driver.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct job {
    void (*work)(void *);
    void *argument;
    bool is_paid_for;
    struct job *next;
};

struct stream {
    CUcontext context;
    uint64_t context_id;
    struct job *first, **last;
    uint64_t enqueued, done;
    bool is_destroyed, is_capturing;
    pthread_cond_t changed;
    struct stream *next;
};

/* It is done once its stream has done `position` jobs. */
struct event {
    CUcontext context;
    CUstream stream;
    uint64_t position;
    bool is_destroyed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream *streams;

/* One pause serves all the jobs that were waiting when it began, so long lists stay quick. */
static void *serve(void *argument) {
    CUstream stream = argument;
    long delay = setting("STAND_IN_DELAY_US", 200);
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->is_destroyed) {
        struct job *job = stream->first;
        if (!job) {
            pthread_cond_wait(&stream->changed, &lock);
            continue;
        }
        bool must_pause = !job->is_paid_for;
        for (struct job *later = job; must_pause && later; later = later->next)
            later->is_paid_for = true;
        if (!(stream->first = job->next))
            stream->last = &stream->first;
        pthread_mutex_unlock(&lock);
        if (must_pause && delay)
            usleep(delay);
        if (!is_broken())
            job->work(job->argument);
        free(job->argument);
        free(job);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Under the lock. */
static CUstream new_stream(CUcontext context) {
    CUstream stream = calloc(1, sizeof *stream);
    *stream = (struct stream){.context = context, .context_id = context->id, .last = &stream->first, .next = streams};
    pthread_cond_init(&stream->changed, NULL);
    streams = stream;
    sigset_t all, earlier;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    if (pthread_create(&thread, NULL, serve, stream))
        misuse("there are too many streams");
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    pthread_detach(thread);
    return stream;
}

static bool is_default(CUstream stream) { return (uintptr_t)stream <= 2; }

/* The default streams are all one here. */
static CUstream resolve(CUstream stream) {
    if (!is_default(stream)) {
        if (stream->is_destroyed || stream->context_id != stream->context->id || !stream->context->references)
            misuse("a stream is used after its end");
        return stream;
    }
    CUcontext context = current_context();
    pthread_mutex_lock(&lock);
    if (!context->default_stream)
        context->default_stream = new_stream(context);
    pthread_mutex_unlock(&lock);
    return context->default_stream;
}

CUresult enqueue(CUstream stream, void (*work)(void *), void *argument) {
    stream = resolve(stream);
    if (stream->context != current_context()) {
        free(argument);
        return INVALID_HANDLE;
    }
    struct job *job = malloc(sizeof *job);
    *job = (struct job){.work = work, .argument = argument};
    pthread_mutex_lock(&lock);
    *stream->last = job;
    stream->last = &job->next;
    stream->enqueued++;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

static struct event end_of(CUstream stream) {
    pthread_mutex_lock(&lock);
    struct event end = {.context = stream->context, .stream = stream, .position = stream->enqueued};
    pthread_mutex_unlock(&lock);
    return end;
}

static CUresult reach(struct event event, bool waits) {
    if (event.is_destroyed)
        misuse("an event is used after its end");
    pthread_mutex_lock(&lock);
    bool is_done;
    while (!(is_done = !event.stream || event.stream->done >= event.position) && waits)
        pthread_cond_wait(&event.stream->changed, &lock);
    pthread_mutex_unlock(&lock);
    return is_broken() ? ILLEGAL_ADDRESS : is_done ? SUCCESS : NOT_READY;
}

CUresult await_stream(CUstream stream) {
    stream = resolve(stream);
    return stream->is_capturing ? STREAM_CAPTURE_UNSUPPORTED : reach(end_of(stream), true);
}

void await_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    CUstream newest = streams;
    pthread_mutex_unlock(&lock);
    for (CUstream stream = newest; stream; stream = stream->next)
        if (stream->context == context)
            reach(end_of(stream), true);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER();
    pthread_mutex_lock(&lock);
    *stream = new_stream(current_context());
    pthread_mutex_unlock(&lock);
    return flags <= 1 ? SUCCESS : INVALID_VALUE;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER();
    stream = resolve(stream);
    pthread_mutex_lock(&lock);
    stream->is_destroyed = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    CALLED();
    *context = is_default(stream) ? current_context() : resolve(stream)->context;
    return *context ? SUCCESS : INVALID_CONTEXT;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER();
    return await_stream(stream);
}

/* Nothing is captured. The stream only says that it is. */
CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
    ENTER();
    resolve(stream)->is_capturing = true;
    return mode <= 2 ? SUCCESS : INVALID_VALUE;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
    ENTER();
    *status = resolve(stream)->is_capturing;
    return SUCCESS;
}

static void await_event(void *event) { reach(*(CUevent)event, true); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER();
    if (flags || reach(*event, false) == SUCCESS)
        return flags ? INVALID_VALUE : SUCCESS;
    CUevent copy = malloc(sizeof *copy);
    *copy = *event;
    return enqueue(stream, await_event, copy);
}

struct host_call {
    void (*function)(void *);
    void *argument;
};

static void call_host(void *argument) {
    struct host_call *call = argument;
    call->function(call->argument);
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
    ENTER();
    struct host_call *call = malloc(sizeof *call);
    *call = (struct host_call){function, argument};
    return enqueue(stream, call_host, call);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    *event = calloc(1, sizeof **event);
    (*event)->context = current_context();
    return flags < 8 ? SUCCESS : INVALID_VALUE;
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER();
    event->is_destroyed = true;
    return SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    stream = resolve(stream);
    if (event->is_destroyed || event->context != stream->context)
        return INVALID_HANDLE;
    *event = end_of(stream);
    return SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    ENTER();
    return reach(*event, false);
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER();
    return reach(*event, true);
}
