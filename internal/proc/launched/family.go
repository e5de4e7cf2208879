package launched

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A family is a set of variables that one launcher sets together. A launcher that runs
// inside another's job overwrites its own families and passes the others on.
type family int

const (
	torch family = iota // and Lockstep's own
	agent               // what torchrun and distrun add
	pmix
	pmi
	slurm
	scheduler
	families
)

// prefixes are those of each family but torch, which has all other names.
var prefixes = [families][]string{
	agent:     {"TORCHELASTIC_", "GROUP_", "ROLE_", "LOCAL_WORLD_SIZE", string(env.ExitReport), string(env.Membership)},
	pmix:      {"OMPI_", "PMIX_", "PRTE_", "JSM_"},
	pmi:       {"PMI_", "MPI_", "MPIR_", "MV2_", "HYDI_", "PALS_", "ALPS_", "MP_", "FLUX_"},
	slurm:     {"SLURM_"},
	scheduler: {"PET_", "LSF_", "PBS_", "AWS_", "_CONDOR_", "HOROVOD_"},
}

func familyOf(key string) family {
	for f := range families {
		if slices.ContainsFunc(prefixes[f], func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			return f
		}
	}
	return torch
}

// byFamily returns the entries of environ that place a rank, sorted.
func byFamily(environ []string) (entries [families][]string) {
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		key := keyOf(entry)
		places := len(cluster.Clean([]string{entry})) == 0
		if places && key != string(env.Held) {
			entries[familyOf(key)] = append(entries[familyOf(key)], entry)
		}
	}
	return entries
}
