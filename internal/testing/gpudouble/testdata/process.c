#include "double.h"

#include <pthread.h>
#include <stdarg.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *held) {
	(void)held;
	pthread_mutex_unlock(&mutex);
}

void nap(void) {
	unlock(NULL);
	usleep(50);
	lock();
}

void die(const char *format, ...) {
	va_list args;
	va_start(args, format);
	fputs("GPU double: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	_exit(70);
}

int setting(const char *name, int otherwise) {
	char variable[64];
	snprintf(variable, sizeof variable, "LOCKSTEP_TEST_DOUBLE_%s", name);
	const char *value = getenv(variable);
	return value && *value ? atoi(value) : otherwise;
}

char *shared_path(char path[PATH_SIZE], const char *format, ...) {
	const char *folder = getenv("LOCKSTEP_TEST_DOUBLE_FOLDER");
	if (!folder || strlen(folder) > PATH_SIZE / 2) die("set LOCKSTEP_TEST_DOUBLE_FOLDER to a short path that all ranks share");
	int n = snprintf(path, PATH_SIZE, "%s/", folder);
	va_list args;
	va_start(args, format);
	vsnprintf(path + n, (size_t)(PATH_SIZE - n), format, args);
	va_end(args);
	return path;
}

void touch(const char *path) {
	FILE *f = fopen(path, "a");
	if (!f || fclose(f)) die("cannot write %s", path);
}

object *objects;

void *create(enum kind kind, int device, size_t size) {
	object *o = calloc(1, size);
	*o = (object){objects, kind, device};
	return objects = o;
}

void *find(enum kind kind, uintptr_t handle) {
	for (object *o = objects; o; o = o->next)
		if ((uintptr_t)o == handle && o->kind == kind) return o;
	return NULL;
}

void destroy(object *o) {
	object **link = &objects;
	while (*link != o) link = &(*link)->next;
	*link = o->next;
}
