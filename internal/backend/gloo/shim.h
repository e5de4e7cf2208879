//go:build gloo && cgo && linux

// Gloo's transport, for C. A function that returns char * returns NULL, or an
// error's text for the caller to free.
#ifndef LOCKSTEP_GLOO_SHIM_H
#define LOCKSTEP_GLOO_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A device is a local address, and the thread that serves its sockets.
typedef struct lockstep_gloo_device lockstep_gloo_device;
// A mesh is a socket to each other member of a group.
typedef struct lockstep_gloo_mesh lockstep_gloo_mesh;

typedef struct {
	uint64_t ticket; // of the message that was started
	bool done;
	char *error;
} lockstep_gloo_result;

const char *lockstep_gloo_version(void);

char *lockstep_gloo_open(const char *ip, lockstep_gloo_device **device);
// The device lasts until its meshes are closed too.
void lockstep_gloo_release(lockstep_gloo_device *device);

char *lockstep_gloo_make_mesh(lockstep_gloo_device *device, int rank, int size, lockstep_gloo_mesh **mesh);
// Makes a copy of a connected socket the mesh's way to a peer.
char *lockstep_gloo_adopt(lockstep_gloo_mesh *mesh, int peer, int socket);
// After this, Gloo touches the memory of no message of the mesh.
void lockstep_gloo_close(lockstep_gloo_mesh *mesh);

lockstep_gloo_result lockstep_gloo_start(lockstep_gloo_mesh *mesh, bool send, int peer, int channel, void *data, size_t size);
lockstep_gloo_result lockstep_gloo_poll(lockstep_gloo_mesh *mesh, uint64_t ticket);

#ifdef __cplusplus
}
#endif

#endif
