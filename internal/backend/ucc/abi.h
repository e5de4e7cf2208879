// The part of UCC 1.x's binary interface that we use. A test compares it with ucc.h.
// The structures grow from version to version, so each ends in spare room.
#ifndef LOCKSTEP_UCC_ABI_H
#define LOCKSTEP_UCC_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
	ABI_OK = 0,
	ABI_INPROGRESS = 1,
	ABI_ERR_NO_RESOURCE = -5,
	ABI_THREAD_MULTIPLE = 2,
	ABI_LIB_PARAM_FIELD_THREAD_MODE = 1 << 0,
	ABI_TEAM_PARAM_FIELD_OOB = 1 << 7,
	ABI_TEAM_PARAM_FIELD_ID = 1 << 11,
	ABI_COLL_TYPE_BCAST = 1 << 6,
	ABI_COLL_ARGS_FIELD_TAG = 1 << 1,
	ABI_COLL_ARGS_FIELD_ACTIVE_SET = 1 << 4,
	ABI_DT_UINT8 = 5 << 3,
	ABI_MEMORY_TYPE_HOST = 0,
};

struct abi_lib_params {
	uint64_t mask;
	int thread_mode;
	char spare[128];
};

struct abi_context_params {
	uint64_t mask;
	char spare[256];
};

struct abi_oob_coll {
	int (*allgather)(void *src, void *dst, size_t size, void *info, void **request);
	int (*req_test)(void *request);
	int (*req_free)(void *request);
	void *coll_info;
	uint32_t n_oob_eps;
	uint32_t oob_ep;
};

struct abi_team_params {
	uint64_t mask;
	uint64_t unused_before_oob[8];
	struct abi_oob_coll oob;
	uint64_t unused_before_id[11];
	uint64_t id;
	char spare[256];
};

struct abi_coll_buffer_info {
	void *buffer;
	uint64_t count;
	uint64_t datatype;
	int mem_type;
};

struct abi_coll_buffer_info_v {
	void *buffer;
	uint64_t *counts;
	uint64_t *displacements;
	uint64_t datatype;
	int mem_type;
};

struct abi_coll_args {
	uint64_t mask;
	int coll_type;
	union {
		struct abi_coll_buffer_info info;
		struct abi_coll_buffer_info_v info_v;
	} src, dst;
	int op;
	uint64_t flags;
	uint64_t root;
	int error_type;
	uint16_t tag;
	uint64_t unused_before_active_set[4];
	struct {
		uint64_t start;
		int64_t stride;
		uint64_t size;
	} active_set;
	char spare[256];
};

struct abi_coll_req {
	int status;
};

#endif
