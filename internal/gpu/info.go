package gpu

import (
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
	return slotOf(localRank) % n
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

// An Info is what a rank tells the others of its GPU. It holds no pointers.
type Info struct {
	LocalRank, GPUs int32
	Key
	BusID [16]byte // empty unless this NCCL tells GPUs apart by it
}

// byUUIDFrom is the first NCCL that tells the slices of a GPU apart.
const byUUIDFrom = 23000

// A Key is equal on ranks that NCCL takes to share a GPU.
type Key struct {
	UUID   [16]byte
	HostID uint64 // ranks with different values of NCCL_HOSTID are on different hosts to NCCL
}

// Describe looks at this rank's GPU, and takes none of its memory. An error means that
// the rank cannot use NCCL.
func Describe(localRank int) (Info, error) {
	n, err := ncclbind.DeviceCount()
	if err != nil {
		return Info{}, err
	}
	version, err := ncclbind.Version()
	if err != nil {
		return Info{}, err
	}
	localRank = slotOf(localRank)
	device, err := ncclbind.DescribeDevice(localRank % n)
	hostID := crc64.Checksum([]byte(os.Getenv("NCCL_HOSTID")), crc64.MakeTable(crc64.ISO))
	info := Info{LocalRank: int32(localRank), GPUs: int32(n), Key: Key{device.UUID, hostID}}
	if err != nil || version >= byUUIDFrom {
		return info, err
	}
	bus, err := ncclbind.BusID(localRank % n)
	copy(info.BusID[:], bus)
	return info, err
}

// Clash returns an error unless each member has a GPU of its own. ranks
// are the members' world ranks, and hosts go by world rank.
func Clash(infos []Info, ranks []int, hosts []string) error {
	type slot struct {
		host   string
		hostID uint64
		bus    [16]byte
	}
	taken, slots := map[Key]int{}, map[slot]int{}
	for i := range infos {
		c, host := &infos[i], hosts[ranks[i]]
		remedy := "start at most one rank for each GPU, or use a backend for host memory"
		if c.GPUs == 1 {
			remedy = "give each rank its own in CUDA_VISIBLE_DEVICES, or " + remedy
		}
		if first, shared := taken[c.Key]; shared {
			return fmt.Errorf("ranks %d and %d on %s would share cuda:%d (GPU-%x-%x-%x-%x-%x), of the %d that rank %d sees, and NCCL needs a GPU for each; %s",
				ranks[first], ranks[i], host, c.LocalRank%c.GPUs, c.UUID[:4], c.UUID[4:6], c.UUID[6:8], c.UUID[8:10], c.UUID[10:], c.GPUs, ranks[i], remedy)
		}
		if c.GPUs > 1 && c.LocalRank >= c.GPUs {
			return fmt.Errorf("rank %d on %s has local rank %d, but there is no cuda:%[3]d among the %d GPUs that it sees; %s",
				ranks[i], host, c.LocalRank, c.GPUs, remedy)
		}
		at := slot{host, c.HostID, c.BusID}
		if first, shared := slots[at]; shared && c.BusID[0] != 0 {
			return fmt.Errorf("ranks %d and %d on %s have slices of one GPU (bus ID %s), which NCCL before 2.30 takes for the same; "+
				"give each rank a whole GPU, or use a backend for host memory", ranks[first], ranks[i], host, record.Text(c.BusID[:]))
		}
		taken[c.Key], slots[at] = i, i
	}
	return nil
}
