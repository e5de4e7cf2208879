#include "double.h"

#include <pthread.h>
#include <time.h>

struct stream {
	object object;
	step *first, *last;
	unsigned long enqueued, completed;
	bool fresh;          // nobody has asked since the latest work came
	unsigned long asked; // the steps that somebody has asked about
	double asked_at;
};

// A mark is the point where a stream has completed so many steps.
typedef struct {
	stream *stream;
	unsigned long steps;
} mark;

typedef struct {
	object object;
	mark mark;
	bool untimed;
	double milliseconds;
} event;

static stream defaults[64];

stream *find_stream(CUstream handle, int device) {
	if (handle == CU_STREAM_PER_THREAD) die("the per-thread stream means nothing to a goroutine");
	if (handle <= CU_STREAM_LEGACY) return &defaults[device];
	stream *s = find(STREAM, handle);
	return s && s->object.device == device ? s : NULL;
}

static double milliseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static void start_device(void);

void enqueue(stream *s, step *work) {
	start_device();
	*(s->first ? &s->last->next : &s->first) = work;
	s->last = work;
	s->enqueued++;
	s->fresh = true;
}

static bool reached(mark m) { return !m.stream || m.stream->completed >= m.steps; }

static bool advance_step(step *s) {
	if (!s->since) s->since = milliseconds();
	return milliseconds() - s->since >= s->lasts && s->advance(s);
}

// advance_to does no work beyond the mark.
static bool advance_to(mark m) {
	stream *s = m.stream;
	while (!reached(m) && advance_step(s->first)) {
		step *done = s->first;
		s->first = done->next;
		s->completed++;
		free(done);
	}
	return reached(m);
}

static int query(mark m) {
	if (reached(m)) return CUDA_SUCCESS;
	if (m.steps > m.stream->asked) m.stream->asked = m.steps;
	m.stream->asked_at = milliseconds();
	if (m.stream->fresh) {
		m.stream->fresh = false;
		return CUDA_ERROR_NOT_READY;
	}
	return advance_to(m) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static int synchronize(mark m) {
	while (!advance_to(m)) nap();
	return CUDA_SUCCESS;
}

static mark end_of(stream *s) { return (mark){s, s->enqueued}; }

// A device goes on by itself. So that a missing wait shows, this one does only the work that
// somebody has asked about, once the asking has stopped.
static void *run_device(void *prompt) {
	for (;; usleep(prompt ? 50 : 5000)) {
		LOCKED;
		for (object *o = objects; o; o = o->next) {
			stream *s = (stream *)o;
			if (o->kind != STREAM) continue;
			if (prompt) advance_to(end_of(s));
			else if (milliseconds() - s->asked_at > 5) advance_to((mark){s, s->asked});
		}
	}
	return NULL;
}

static void start_device(void) {
	static bool started;
	pthread_t thread;
	if (!started && pthread_create(&thread, NULL, run_device, setting("PROMPT", 0) ? &started : NULL)) die("cannot start a thread");
	started = true;
}

void drain_device(int device) {
	synchronize(end_of(&defaults[device]));
	// A record keeps its link when it is destroyed, so the walk survives a nap.
	for (object *o = objects; o; o = o->next)
		if (o->kind == STREAM && o->device == device) synchronize(end_of((stream *)o));
}

#define WITH_STREAM(s, handle) \
	stream *s = find_stream(handle, current_device()); \
	if (!s) return CUDA_ERROR_INVALID_HANDLE
#define WITH_EVENT(e, handle) \
	event *e = find(EVENT, handle); \
	if (!e) return CUDA_ERROR_INVALID_HANDLE

int cuStreamCreate(CUstream *handle, unsigned flags) {
	IN_CONTEXT;
	if (flags != CU_STREAM_NON_BLOCKING) die("only streams that ignore the default stream are modelled");
	*handle = (CUstream)create(STREAM, current_device(), sizeof(stream));
	return CUDA_SUCCESS;
}

int cuStreamDestroy_v2(CUstream handle) {
	IN_CONTEXT;
	stream *s = find(STREAM, handle);
	if (!s) return CUDA_ERROR_INVALID_HANDLE;
	destroy(&s->object);
	return CUDA_SUCCESS;
}

static bool is_captured(CUstream handle) { return handle > CU_STREAM_LEGACY && (int)(handle % (1 << 30)) == setting("CAPTURED", 0); }

int cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
	IN_CONTEXT;
	WITH_STREAM(s, handle);
	*status = is_captured(handle) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
	return CUDA_SUCCESS;
}

int cuStreamQuery(CUstream handle) {
	IN_CONTEXT;
	WITH_STREAM(s, handle);
	return is_captured(handle) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : query(end_of(s));
}

int cuStreamSynchronize(CUstream handle) {
	IN_CONTEXT;
	WITH_STREAM(s, handle);
	return synchronize(end_of(s));
}

typedef struct {
	step step;
	mark mark;
	event *event;
} event_step;

static void enqueue_event(stream *s, event_step e) { enqueue(s, memcpy(malloc(sizeof e), &e, sizeof e)); }

static bool advance_wait(step *s) { return advance_to(((event_step *)s)->mark); }

static bool advance_record(step *s) {
	((event_step *)s)->event->milliseconds = milliseconds();
	return true;
}

int cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags) {
	IN_CONTEXT;
	WITH_STREAM(s, handle);
	WITH_EVENT(e, awaited);
	if (flags) return CUDA_ERROR_INVALID_VALUE;
	enqueue_event(s, (event_step){{.advance = advance_wait}, e->mark, e});
	return CUDA_SUCCESS;
}

int cuEventCreate(CUevent *handle, unsigned flags) {
	IN_CONTEXT;
	if (flags & ~(unsigned)CU_EVENT_DISABLE_TIMING) die("only timed and untimed events are modelled");
	event *e = create(EVENT, current_device(), sizeof *e);
	e->untimed = flags;
	*handle = (CUevent)e;
	return CUDA_SUCCESS;
}

int cuEventDestroy_v2(CUevent handle) {
	IN_CONTEXT;
	WITH_EVENT(e, handle);
	destroy(&e->object);
	return CUDA_SUCCESS;
}

int cuEventRecord(CUevent handle, CUstream on) {
	IN_CONTEXT;
	WITH_STREAM(s, on);
	WITH_EVENT(e, handle);
	if (e->object.device != current_device()) return CUDA_ERROR_INVALID_HANDLE;
	if (is_captured(on)) die("an event is recorded into the program's graph");
	// An idle device would get there at once, which is what timing counts on.
	bool idle = !s->first;
	enqueue_event(s, (event_step){{.advance = advance_record}, {0}, e});
	e->mark = end_of(s);
	if (idle) advance_to(e->mark);
	return CUDA_SUCCESS;
}

int cuEventQuery(CUevent handle) {
	IN_CONTEXT;
	WITH_EVENT(e, handle);
	return query(e->mark);
}

int cuEventSynchronize(CUevent handle) {
	IN_CONTEXT;
	WITH_EVENT(e, handle);
	return synchronize(e->mark);
}

int cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
	IN_CONTEXT;
	WITH_EVENT(a, start);
	WITH_EVENT(b, end);
	if (!a->mark.stream || !b->mark.stream || a->untimed || b->untimed) return CUDA_ERROR_INVALID_HANDLE;
	if (!reached(a->mark) || !reached(b->mark)) return CUDA_ERROR_NOT_READY;
	*milliseconds = (float)(b->milliseconds - a->milliseconds + setting("EXTRA_MS", 0));
	return CUDA_SUCCESS;
}
