// Preloaded into a rank, this counts the bytes that each shared library writes to
// sockets. Go's own writes do not pass through libc, and are not counted.
//
// The folder $TALLY gets a file for each library, named after its path with "+" for
// "/". It holds a 64-bit count, to which all ranks add.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static atomic_llong *map_counter(void *caller) {
	Dl_info library;
	char path[PATH_MAX];
	if (!dladdr(caller, &library)) {
		abort();
	}
	int folder = snprintf(path, sizeof path, "%s/", getenv("TALLY"));
	snprintf(path + folder, sizeof path - folder, "%s", library.dli_fname);
	for (char *slash = path + folder; (slash = strchr(slash, '/'));) {
		*slash = '+';
	}
	int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	void *counter = mmap(NULL, sizeof(atomic_llong), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (counter == MAP_FAILED || ftruncate(file, sizeof(atomic_llong)) != 0) {
		abort();
	}
	close(file);
	return counter;
}

static ssize_t count(ssize_t sent, void *caller) {
	enum { CALLERS = 32 };
	static _Thread_local struct {
		void *caller;
		atomic_llong *counter;
	} known[CALLERS];
	for (int i = 0; sent > 0 && i < CALLERS; i++) {
		if (!known[i].caller) {
			known[i].caller = caller;
			known[i].counter = map_counter(caller);
		}
		if (known[i].caller == caller) {
			atomic_fetch_add(known[i].counter, sent);
			break;
		}
	}
	return sent;
}

ssize_t writev(int fd, const struct iovec *parts, int n) {
	return count(syscall(SYS_writev, fd, parts, n), __builtin_return_address(0));
}

ssize_t send(int fd, const void *data, size_t size, int flags) {
	return count(syscall(SYS_sendto, fd, data, size, flags, NULL, 0), __builtin_return_address(0));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
	return count(syscall(SYS_sendmsg, fd, message, flags), __builtin_return_address(0));
}
