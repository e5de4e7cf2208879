package gpu

import (
	"errors"
	"fmt"
	"hash/crc64"
	"os"

	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/ncclbind"
)

// Index returns the GPU of a local rank, or -1 if this process sees none. Local ranks
// wrap around, so it is 0 wherever a scheduler shows each rank one GPU.
func Index(localRank int) int {
	n, err := ncclbind.DeviceCount()
	if err != nil {
		return -1
	}
	return localRank % n
}

// Probe says which NCCL and GPUs this process has, or what it lacks.
func Probe() (detail string, err error) {
	// The driver comes first: without one, loading NCCL is a waste of time.
	n, err := ncclbind.DeviceCount()
	if err != nil {
		return "", err
	}
	version, err := ncclbind.Version()
	if err != nil {
		return "", err
	}
	driver, err := ncclbind.DriverVersion()
	if err != nil {
		return "", err
	}
	first, err := ncclbind.DescribeDevice(0)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("NCCL %d.%d.%d, a driver for CUDA %d.%d, %d × %s",
		version/10000, version/100%100, version%100, driver/1000, driver/10%100, n, first.Name), nil
}

// A Info is what a rank tells the others of its GPU. It holds no pointers.
type Info struct {
	Filled          bool // false on a rank that did not look
	LocalRank, GPUs int32
	UUID            [16]byte
	// Ranks with different values of NCCL_HOSTID are on different hosts in NCCL's
	// eyes, and so may share a GPU.
	HostID  uint64
	Trouble [400]byte
}

// Describe looks at this rank's GPU, and takes none of its memory. The error is the
// info's Trouble.
func Describe(localRank int) (Info, error) {
	c := Info{Filled: true, LocalRank: int32(localRank)}
	err := c.fill()
	if err != nil {
		copy(c.Trouble[:], err.Error())
	}
	return c, err
}

func (c *Info) fill() error {
	n, err := ncclbind.DeviceCount()
	if err != nil {
		return err
	}
	c.GPUs = int32(n)
	if _, err := ncclbind.Version(); err != nil {
		return err
	}
	info, err := ncclbind.DescribeDevice(c.Index())
	c.UUID = info.UUID
	c.HostID = crc64.Checksum([]byte(os.Getenv("NCCL_HOSTID")), crc64.MakeTable(crc64.ISO))
	return err
}

// Index returns the index of the rank's GPU, if it has any.
func (c *Info) Index() int { return int(c.LocalRank % c.GPUs) }

// Lack returns what keeps the rank from using NCCL at all, or nil.
func (c *Info) Lack() error {
	switch {
	case !c.Filled:
		return errors.New("it was given another backend")
	case c.Trouble[0] != 0:
		return errors.New(record.Text(c.Trouble[:]))
	}
	return nil
}

// Clash returns an error unless each member has a GPU of its own. None may have a Lack.
// ranks are the members' world ranks, and hosts go by world rank.
func Clash(infos []Info, ranks []int, hosts []string) error {
	type seat struct {
		uuid   [16]byte
		hostID uint64
	}
	taken := map[seat]int{}
	for i := range infos {
		c, host := &infos[i], hosts[ranks[i]]
		remedy := "start at most one rank for each GPU, or use a backend for host memory"
		if c.GPUs == 1 {
			remedy = "give each rank its own in CUDA_VISIBLE_DEVICES, or " + remedy
		}
		if first, shared := taken[seat{c.UUID, c.HostID}]; shared {
			return fmt.Errorf("ranks %d and %d on %s would share cuda:%d (GPU-%x-%x-%x-%x-%x), of the %d that rank %d sees, and NCCL needs a GPU for each; %s",
				ranks[first], ranks[i], host, c.Index(), c.UUID[:4], c.UUID[4:6], c.UUID[6:8], c.UUID[8:10], c.UUID[10:], c.GPUs, ranks[i], remedy)
		}
		if c.GPUs > 1 && c.LocalRank >= c.GPUs {
			return fmt.Errorf("rank %d on %s has local rank %d, but there is no cuda:%[3]d among the %d GPUs that it sees; %s",
				ranks[i], host, c.LocalRank, c.GPUs, remedy)
		}
		taken[seat{c.UUID, c.HostID}] = i
	}
	return nil
}
