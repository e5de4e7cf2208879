//go:build cgo && linux

#include "handlers.h"

#include <signal.h>
#include <stddef.h>

static struct sigaction saved[NSIG];

void lockstep_save_handlers(void) {
	for (int s = 1; s < NSIG; s++) {
		sigaction(s, NULL, &saved[s]);
	}
}

void lockstep_restore_handlers(void) {
	for (int s = 1; s < NSIG; s++) {
		struct sigaction now;
		// Setting an unchanged action could discard a pending signal.
		if (sigaction(s, NULL, &now) == 0 &&
		    (now.sa_handler != saved[s].sa_handler || now.sa_flags != saved[s].sa_flags)) {
			sigaction(s, &saved[s], NULL);
		}
	}
}
