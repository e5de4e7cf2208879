// What the package needs from C: a call through a function pointer. No MPI header
// is involved.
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

// lockstep_mpi_call returns the function's result, and leaves its whole word in words[0].
// If status is not null, it is also among the pointers, and its size is filled in.
int lockstep_mpi_call(struct lockstep_mpi_frame *frame, struct lockstep_mpi_status *status, char *p0, char *p1,
                      char *p2, char *p3, char *p4, char *p5, char *p6, char *p7, char *p8);

// The same for the calls whose latency matters most, with no frame to fill. They return
// nothing, because for a result cgo looks up the goroutine's stack twice. A receive
// replaces bytes by the message's size.
void lockstep_mpi_send(char *data, uintptr_t comm, int bytes, int dest, int tag, int *result);
void lockstep_mpi_recv(char *buf, uintptr_t comm, int *bytes, int source, int tag, int *result);
void lockstep_mpi_allreduce(char *src, char *dst, uintptr_t type, uintptr_t op, uintptr_t comm, int count, int *result);

// lockstep_mpi_busy reports whether a thread is in one of those three.
int lockstep_mpi_busy(void);

// lockstep_mpi_shut makes them fail from now on, unless it returns 0 because one is busy.
int lockstep_mpi_shut(void);

// A binding is the functions and constants that C uses by itself.
struct lockstep_mpi_binding {
	uintptr_t send, recv, allreduce, get_elements, byte, in_place;
	int size_field; // the field of a status that has a size below 2 GiB, or -1
};
void lockstep_mpi_bind(struct lockstep_mpi_binding binding);

// lockstep_mpi_measure fills in the size of a message that is below 2 GiB.
int lockstep_mpi_measure(struct lockstep_mpi_status *status);

// lockstep_mpi_funnel makes later calls fail on every thread but this one.
void lockstep_mpi_funnel(void);

typedef int lockstep_mpi_five(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef int lockstep_mpi_six(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef int lockstep_mpi_seven(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

// What bounded.c needs of the library. The datatype gapped is LOCKSTEP_MPI_SHORT
// bytes and a gap of one. The library heeds the gap only between two elements, which
// make a bounce buffer.
enum {
	LOCKSTEP_MPI_SHORT = 4096,
	LOCKSTEP_MPI_GAPPED_COUNT = 2,
	LOCKSTEP_MPI_BOUNCE = LOCKSTEP_MPI_GAPPED_COUNT * (LOCKSTEP_MPI_SHORT + 1),
};
struct lockstep_mpi_bounds {
	uintptr_t irecv, mprobe, mrecv, isend, test, wait, replace, pack, type_size, get_elements, byte, gapped;
	int truncated;
};
void lockstep_mpi_set_bounds(struct lockstep_mpi_bounds bounds);

// These stand in for MPI_Recv, MPI_Sendrecv and MPI_Sendrecv_replace.
int lockstep_mpi_bounded_recv(char *buf, int count, uintptr_t type, int source, int tag, uintptr_t comm,
                              struct lockstep_mpi_status *status);
int lockstep_mpi_bounded_sendrecv(char *src, int src_count, uintptr_t src_type, int dest, int send_tag, char *dst,
                                  int dst_count, uintptr_t dst_type, int source, int recv_tag, uintptr_t comm,
                                  struct lockstep_mpi_status *status);
int lockstep_mpi_bounded_replace(char *buf, int count, uintptr_t type, int dest, int send_tag, int source, int recv_tag,
                                 uintptr_t comm, struct lockstep_mpi_status *status);

#endif
