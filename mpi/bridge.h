// What the package needs from C: a call through a function pointer, and the
// process's signal handlers. No MPI header is involved.
#ifndef LOCKSTEP_MPI_BRIDGE_H
#define LOCKSTEP_MPI_BRIDGE_H

#include <stdint.h>

enum { LOCKSTEP_MPI_WORDS = 13, LOCKSTEP_MPI_POINTERS = 9 };

// Results other than the library's.
enum { LOCKSTEP_MPI_WRONG_THREAD = -1, LOCKSTEP_MPI_SHUT = -2, LOCKSTEP_MPI_MISSING = -3 };

// A frame is one call, less its pointers: cgo forbids those inside a struct.
struct lockstep_mpi_frame {
	uintptr_t function;
	uintptr_t words[LOCKSTEP_MPI_WORDS];
	uint16_t is_pointer; // bit i: argument i is the next of the pointers
	uint8_t any_thread;  // exempt from lockstep_mpi_funnel
};

// A status has room for every MPI_Status, and then the size of its message.
struct lockstep_mpi_status {
	int32_t fields[8];
	int64_t bytes;
};

// lockstep_mpi_call returns the function's result. If status is not null, it is
// also among the pointers, and its size is filled in.
int lockstep_mpi_call(struct lockstep_mpi_frame *frame, struct lockstep_mpi_status *status, char *p0, char *p1,
                      char *p2, char *p3, char *p4, char *p5, char *p6, char *p7, char *p8);

// The same for the calls whose latency matters most, with no frame to fill.
int lockstep_mpi_send(uintptr_t function, char *data, int bytes, int dest, int tag, uintptr_t comm);
int lockstep_mpi_recv(uintptr_t function, char *buf, int bytes, int source, int tag, uintptr_t comm,
                      struct lockstep_mpi_status *status);
int lockstep_mpi_allreduce(uintptr_t function, char *src, char *dst, int count, uintptr_t type, uintptr_t op,
                           uintptr_t comm, uintptr_t in_place);

// lockstep_mpi_busy reports whether a thread is in one of those three.
int lockstep_mpi_busy(void);

// lockstep_mpi_shut makes them fail from now on, unless it returns 0 because one is busy.
int lockstep_mpi_shut(void);

// lockstep_mpi_bind takes MPI_Get_elements_x and MPI_BYTE, to size messages with.
void lockstep_mpi_bind(uintptr_t get_elements, uintptr_t byte_type);

// lockstep_mpi_funnel makes later calls fail on every thread but this one.
void lockstep_mpi_funnel(void);

void lockstep_mpi_save_signals(void);
void lockstep_mpi_restore_signals(void);

#endif
