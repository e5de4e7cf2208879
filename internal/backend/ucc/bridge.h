// Calls into UCC. A function that returns int returns UCC's status. No two calls
// may run at once.
#ifndef LOCKSTEP_UCC_BRIDGE_H
#define LOCKSTEP_UCC_BRIDGE_H

#include <stdbool.h>

#include "abi.h"

// An exchange is the all-gather that UCC asks for while it makes a team. The caller
// carries it out, and then clears wanted.
struct lockstep_ucc_exchange {
	void *src, *dst;
	size_t size;
	bool wanted;
};

// A result is the state of an operation.
struct lockstep_ucc_result {
	int status;
	struct abi_coll_req *request; // until it has succeeded
	uint64_t failures;            // how many transfers of this process have failed
};

// Returns the name of the function to bind as number i, or NULL after the last.
const char *lockstep_ucc_function(int i);
void lockstep_ucc_bind(int i, uintptr_t address);
void lockstep_ucc_hear_log(uintptr_t push_handler);

const char *lockstep_ucc_version(void);
const char *lockstep_ucc_status_text(int status);
// Returns the last error that UCC has logged, and forgets it.
const char *lockstep_ucc_take_complaint(void);
uint64_t lockstep_ucc_failures(void);
const char *lockstep_ucc_last_failure(void);

// Unless host_hash is 0, it is the address of 64 bits to overwrite with alias.
int lockstep_ucc_open(uintptr_t host_hash, uint64_t alias);
void lockstep_ucc_progress(void);

int lockstep_ucc_team_start(int rank, int size, int id, struct lockstep_ucc_exchange *exchange, void **team);
int lockstep_ucc_team_test(void *team);
int lockstep_ucc_team_destroy(void *team);

// The layout is four lists of members entries: sizes and offsets in dst, and then in src.
struct lockstep_ucc_result lockstep_ucc_message(void *team, int tag, void *data, size_t size, int from, int to);
struct lockstep_ucc_result lockstep_ucc_poll(struct abi_coll_req *request);

#endif
