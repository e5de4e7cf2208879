// Package suite is a user's package, some of whose tests fail on purpose.
package suite

// Role has a branch for each of two ranks.
func Role(rank int) string {
	if rank == 0 {
		return "master"
	}
	return "worker"
}
