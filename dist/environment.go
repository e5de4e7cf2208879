package dist

import (
	"cmp"
	"net/url"
	"os"
	"strconv"
)

// mpiMasterPort is the MASTER_PORT of a job that did not meet at one.
const mpiMasterPort = 29500

// exported holds, for each variable that Init has set, what it was: nil if it was not set.
type exported map[string]*string

// export describes the job to child code, in the variables that PyTorch reads.
func (j *job) export() {
	addr, port := j.placement.MasterAddr, strconv.Itoa(j.placement.MasterPort)
	if j.placement.MasterPort <= 0 {
		port = strconv.Itoa(mpiMasterPort)
	}
	if u, err := url.Parse(j.settings.meeting.method); err == nil && u.Scheme == "tcp" {
		addr, port = u.Hostname(), u.Port()
	}
	j.exported = exported{}
	for name, value := range map[string]string{
		"RANK":        strconv.Itoa(j.world.rank),
		"LOCAL_RANK":  strconv.Itoa(j.topology.localRank),
		"WORLD_SIZE":  strconv.Itoa(j.world.Size()),
		"MASTER_ADDR": cmp.Or(addr, j.topology.hosts[0]),
		"MASTER_PORT": port,
		// This tells cluster.Detect that the others need not agree with the launcher's.
		"LOCKSTEP_EXPORTED": "1",
	} {
		j.exported[name] = nil
		if old, set := os.LookupEnv(name); set {
			j.exported[name] = &old
		}
		_ = os.Setenv(name, value) // only a zero byte makes it fail
	}
}

// withdraw undoes export, if that has run.
func (j *job) withdraw() {
	for name, old := range j.exported {
		if old == nil {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, *old)
		}
	}
}
