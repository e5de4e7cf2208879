// Data travels in files: one for each task and pair of ranks, which holds the task's
// shape and then the bytes. The receiver removes it. In a collective every rank hears
// from every other, if only its shape. A send ends only when it has been received.
#include "double.h"

static size_t unit(const task *t) { return t->shape.count * type_size(t->shape.type); }
static bool is_root(const task *t, int rank) { return t->shape.root == rank; }
static bool is_personal(const task *t) { return t->shape.call == REDUCE_SCATTER || t->shape.call == ALL_TO_ALL; }
static bool is_message(const task *t) { return t->shape.call >= SEND; }

size_t source_size(const task *t) {
	if (t->shape.call == RECV || (t->shape.call == BROADCAST && !is_root(t, t->party->rank))) return 0;
	return unit(t) * (size_t)(is_personal(t) ? t->party->size : 1);
}

size_t target_size(const task *t) {
	int call = t->shape.call;
	if (call == SEND || (call == REDUCE && !is_root(t, t->party->rank))) return 0;
	return unit(t) * (size_t)(call == MEET || call == ALL_GATHER || call == ALL_TO_ALL ? t->party->size : 1);
}

static char *locate(const task *t, uintptr_t address, size_t size) {
	char *data = t->shape.call == MEET || !size ? (char *)address : reach(address, size, t->device);
	if (size && !data) die("illegal address: %zu bytes at %#lx are not memory of device %d", size, (unsigned long)address, t->device);
	return data;
}

static char *file_of(char path[PATH_SIZE], const task *t, int from, int to) {
	return shared_path(path, "%s.%s-%lu.%d-%d", t->party->token, is_message(t) ? "message" : "collective", t->number, from, to);
}

static shape shape_on_wire(const task *t) {
	shape s = t->shape;
	if (s.call == RECV) s.call = SEND;
	return s;
}

static void post(const task *t, const char *src) {
	int me = t->party->rank;
	size_t size = source_size(t) ? unit(t) : 0;
	shape s = shape_on_wire(t);
	char draft[PATH_SIZE], path[PATH_SIZE];
	file_of(draft, t, me, -1);
	for (int to = 0, written = 0; to < t->party->size; to++) {
		if (is_message(t) && to != t->peer) continue;
		if (!written++ || is_personal(t)) {
			unlink(draft);
			FILE *f = fopen(draft, "w");
			if (!f || !fwrite(&s, sizeof s, 1, f) || (size && !fwrite(src + (is_personal(t) ? (size_t)to * size : 0), size, 1, f)) || fclose(f))
				die("cannot write %s", draft);
		}
		if (link(draft, file_of(path, t, me, to))) die("cannot make %s", path);
	}
	unlink(draft);
}

static bool collect(task *t, int from) {
	char path[PATH_SIZE];
	if (t->parts[from]) return true;
	FILE *f = fopen(file_of(path, t, from, t->party->rank), "r");
	if (!f) return false;
	shape theirs, mine = shape_on_wire(t);
	if (!fread(&theirs, sizeof theirs, 1, f) || memcmp(&theirs, &mine, sizeof mine))
		die("ranks %d and %d made different calls, on which NCCL hangs or corrupts data", from, t->party->rank);
	size_t size = t->shape.call == BROADCAST && !is_root(t, from) ? 0 : unit(t);
	t->parts[from] = malloc(size + 1);
	if (size && !fread(t->parts[from], size, 1, f)) die("cannot read %s", path);
	fclose(f);
	unlink(path);
	return true;
}

static void deliver(const task *t) {
	size_t size = unit(t);
	char *dst = locate(t, t->dst, target_size(t));
	if (target_size(t)) switch (t->shape.call) {
		case RECV: memcpy(dst, t->parts[t->peer], size); break;
		case BROADCAST: memcpy(dst, t->parts[t->shape.root], size); break;
		case ALL_REDUCE:
		case REDUCE:
		case REDUCE_SCATTER: fold(dst, t->parts, t->party->size, t->shape.count, t->shape.type, t->shape.op); break;
		default:
			for (int from = 0; from < t->party->size; from++) memcpy(dst + (size_t)from * size, t->parts[from], size);
		}
}

bool advance_task(task *t) {
	char path[PATH_SIZE];
	if (t->done) return true;
	if (!t->posted && t->shape.call != RECV) post(t, locate(t, t->src, source_size(t)));
	t->posted = true;
	if (t->shape.call == SEND) return t->done = setting("EAGER", 0) || access(file_of(path, t, t->party->rank, t->peer), F_OK) != 0;
	for (int from = 0; from < t->party->size; from++)
		if ((!is_message(t) || from == t->peer) && !collect(t, from)) return false;
	deliver(t);
	return t->done = true;
}

void abandon_task(task *t) {
	if (t->posted || t->shape.call == RECV) return;
	char *zeros = calloc(1, source_size(t) + 1);
	post(t, zeros);
	free(zeros);
	t->posted = true;
}

void free_task(task *t) {
	for (int i = 0; i < MAX_RANKS; i++) free(t->parts[i]);
	free(t);
}
