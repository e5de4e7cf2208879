package mesh

import (
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// A Directory holds the Address of every rank. The ranks of a host differ only in
// their ports, so the rest is kept once for each host.
type Directory struct {
	hosts control.Distinct[Address] // without ports
	ports []uint16                  // by rank
}

// GatherAddresses is a collective of all ranks, which each give their own Address.
func GatherAddresses(c control.AllGatherer, mine Address) (d Directory, err error) {
	d.ports = make([]uint16, c.Size())
	if err := c.AllGather(record.Bytes(d.ports), record.Of(&mine.Port)); err != nil {
		return Directory{}, err
	}
	mine.Port = 0
	if d.hosts, err = control.AllGatherDistinct(c, mine); err != nil {
		return Directory{}, err
	}
	return d, nil
}

// Of returns the Address of a rank, which is zero if there is no such rank.
func (d *Directory) Of(rank int) (a Address) {
	if rank >= 0 && rank < len(d.ports) {
		a = *d.hosts.Of(rank)
		a.Port = d.ports[rank]
	}
	return a
}
