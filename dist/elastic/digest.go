package elastic

import (
	"fmt"
	"hash/crc32"
)

// A digest tells states apart, and finds damage. CPUs compute these two checksums at the
// speed of memory, and a cryptographic hash would take most of the time of a recovery.
type digest struct {
	Size             int64
	Castagnoli, IEEE uint32
}

func (d *digest) Write(p []byte) (int, error) {
	d.Size += int64(len(p))
	d.Castagnoli = crc32.Update(d.Castagnoli, crc32.MakeTable(crc32.Castagnoli), p)
	d.IEEE = crc32.Update(d.IEEE, crc32.IEEETable, p)
	return len(p), nil
}

func digestOfBytes(data []byte) (d digest) {
	_, _ = d.Write(data) // it cannot fail
	return d
}

func digestOf(state State) (d digest, err error) {
	if _, err := state.WriteTo(&d); err != nil {
		return d, fmt.Errorf("elastic: State.WriteTo: %w", err)
	}
	return d, nil
}
