package job

import (
	"cmp"
	"net/url"
	"os"
	"strconv"

	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// mpiMasterPort is the MASTER_PORT of a job that did not meet at one.
const mpiMasterPort = 29500

// export describes the job to child code, in the variables that PyTorch reads.
func (j *Job) export() {
	addr, port := j.placement.MasterAddr, strconv.Itoa(j.placement.MasterPort)
	if j.placement.MasterPort <= 0 {
		port = strconv.Itoa(mpiMasterPort)
	}
	if u, err := url.Parse(j.settings.InitMethod); err == nil && u.Scheme == "tcp" {
		addr, port = u.Hostname(), u.Port()
	}
	j.exported = map[string]*string{}
	for name, value := range map[string]string{
		"RANK":        strconv.Itoa(j.World.Rank),
		"LOCAL_RANK":  strconv.Itoa(j.LocalRank),
		"WORLD_SIZE":  strconv.Itoa(len(j.World.Ranks)),
		"MASTER_ADDR": cmp.Or(addr, j.topology.hosts[0]),
		"MASTER_PORT": port,
		// This tells cluster.Detect that the others need not agree with the launcher's.
		string(env.Exported): "1",
	} {
		j.setenv(name, value)
	}
	if claim := launched.Claim(j.placement.Launcher); claim != "" { // last, as it covers the others
		j.setenv(string(env.Held), claim)
	}
}

// setenv sets a variable until restoreEnvironment.
func (j *Job) setenv(name, value string) {
	j.exported[name] = nil
	if old, set := os.LookupEnv(name); set {
		j.exported[name] = &old
	}
	_ = os.Setenv(name, value) // only a zero byte makes it fail
}

// restoreEnvironment undoes export, if that has run.
func (j *Job) restoreEnvironment() {
	for name, old := range j.exported {
		if old == nil {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, *old)
		}
	}
}
