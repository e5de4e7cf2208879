package tcp

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/net/mesh"
)

// Over returns the backend of a job that has met in another way. It then owns m, which must
// know every rank's address.
func Over(m *mesh.Mesh, place backend.Place) *Backend { return newBackend(m, place) }
