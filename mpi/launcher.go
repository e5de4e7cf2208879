package mpi

import (
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc/launched"
)

// detectLauncher finds what started this process. MPI has no use for torch's
// variables, so a fault in them matters only if they alone claim a job.
func detectLauncher() (cluster.Placement, error) {
	job, err := launched.Find()
	if err == nil {
		return job, nil
	}
	rest := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		key, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, key)
	})
	other, otherErr := cluster.Detect(rest)
	claimed := os.Getenv("RANK") != "" && !slices.Contains([]string{"", "1"}, os.Getenv("WORLD_SIZE"))
	if otherErr != nil || other.Launcher == cluster.None && claimed {
		return job, err
	}
	return other, nil
}
