package nodelauncher

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/launcher"
)

const visibleDevices = "CUDA_VISIBLE_DEVICES"

// variables returns a rank's environment.
func (l *nodeLauncher) variables(place launcher.Place, rank int) []string {
	all := slices.Concat(l.Env, place.Variables(rank), []string{"ROLE_NAME=" + l.Role})
	if l.VirtualLocalRank {
		local := rank - place.First
		device := strconv.Itoa(local)
		if devices := listedDevices(); devices != nil {
			device = strings.TrimSpace(devices[local]) // checkDevices has counted them
		}
		all = append(all, "LOCAL_RANK=0", visibleDevices+"="+device)
	}
	return all
}

// listedDevices returns the GPUs to which the launcher is confined, or nil if it is not.
func listedDevices() []string {
	if list, set := os.LookupEnv(visibleDevices); set {
		return strings.Split(list, ",")
	}
	return nil
}

func (c Config) checkDevices() error {
	if devices := listedDevices(); c.VirtualLocalRank && devices != nil && len(devices) < c.ProcsPerNode {
		return fmt.Errorf("--virtual-local-rank gives each of %d ranks a GPU, but %s lists %d", c.ProcsPerNode, visibleDevices, len(devices))
	}
	return nil
}
