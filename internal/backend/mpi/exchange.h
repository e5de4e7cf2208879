// Several messages in one call from Go. No MPI header is involved: as in package mpi, a
// word serves for a handle of any ABI, and one of 32 bits is its low half.
#ifndef LOCKSTEP_EXCHANGE_H
#define LOCKSTEP_EXCHANGE_H

#include <stdint.h>

struct lockstep_message {
	uintptr_t data, request; // data is pinned
	int bytes, peer, send;
};

struct lockstep_exchange {
	uintptr_t isend, irecv, test, byte, comm;
	int tag, count, started, done; // the last three count messages
};

// lockstep_exchange_advance starts the messages that are not yet started, and then tests
// them in order. It returns MPI's code.
int lockstep_exchange_advance(struct lockstep_exchange *e, struct lockstep_message *messages);

// These call MPI_Type_get_contents on a vector, and MPI_Error_string.
int lockstep_exchange_element(uintptr_t get_contents, uintptr_t vector, uintptr_t *element);
int lockstep_exchange_describe(uintptr_t error_string, int code, char *text, int *length);

#endif
