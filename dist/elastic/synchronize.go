package elastic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
)

// A generation begins with each member's offer of its state. The best is that of the latest
// generation, and within that of the highest step: survivors can be a step apart. So what a
// dropped member has computed since never displaces what the others have. Members whose
// state differs from the best receive a copy, and so survivors and joiners take one path.
type offer struct {
	Synced   int
	Missed   bool
	Progress progress
	Digest   digest
	Schedule schedule
}

// A schedule is what must be equal in all members' Jobs.
type schedule struct {
	Steps, Every int64
	Saves        bool
}

func compareOffers(a, b offer) int {
	return cmp.Or(cmp.Compare(a.Synced, b.Synced), cmp.Compare(a.Progress.Step, b.Progress.Step))
}

// synchronize gives all members the job's state.
func (m *member) synchronize(ctx context.Context, world *dist.Group) error {
	offers, source, err := m.gatherOffers(ctx, world)
	if err != nil {
		return err
	}
	if best := offers[source]; best.Synced == 0 || best.Missed { // a checkpoint may be newer
		after := int64(-1)
		if best.Synced > 0 {
			after = best.Progress.Step
		}
		resumed, err := m.resume(ctx, world, after)
		if resumed {
			offers, source, err = m.gatherOffers(ctx, world)
		}
		if err != nil {
			return err
		}
	}
	if offers[source].Synced == 0 && m.mustResume {
		return errors.New("elastic: every rank that held the state was lost, and there is no checkpoint; set Dir and Every to survive that")
	}
	if err := m.copyState(ctx, world, offers, source); err != nil {
		return err
	}
	m.setProgress(offers[source].Progress)
	m.synced, m.missed = m.generation, false
	if m.generation > 1 && world.Rank() == 0 {
		slog.Info(fmt.Sprintf("elastic: %s; going on from step %d, ranks: %d, hosts: %d", m.change, m.Step, world.Size(), dist.NumNodes()))
	}
	return nil
}

// gatherOffers returns all members' offers, and the first rank that has the best.
func (m *member) gatherOffers(ctx context.Context, world *dist.Group) (offers []offer, source int, err error) {
	mine := offer{Synced: m.synced, Missed: m.missed, Progress: m.progress, Schedule: schedule{m.Steps, m.Every, m.Dir != ""}}
	if mine.Digest, err = digestOf(m.State); err != nil {
		return nil, 0, err
	}
	if offers, err = dist.AllGatherObjects(ctx, world, mine); err != nil {
		return nil, 0, err
	}
	source = slices.Index(offers, slices.MaxFunc(offers, compareOffers))
	best := offers[source]
	var differing []int
	for rank, o := range offers {
		if o.Schedule != best.Schedule {
			return nil, 0, fmt.Errorf("elastic: rank %d has %+v and rank %d has %+v; give all the same Steps and Every, and a Dir to all or none", source, best.Schedule, rank, o.Schedule)
		}
		if best.Synced > 0 && compareOffers(o, best) == 0 && (o.Digest != best.Digest || o.Progress != best.Progress) {
			differing = append(differing, rank)
		}
	}
	if differing != nil {
		return nil, 0, stateError{fmt.Errorf("elastic: after %d steps the state of %s differs from that of rank %d; "+
			"only Apply may change it, alike on all ranks, and WriteTo must be deterministic", best.Progress.Step, control.NameRanks(differing), source)}
	}
	return offers, source, nil
}

// copyChunk is how much of a state one broadcast carries. A member that needs no copy holds no more.
const copyChunk = 8 << 20

// copyState sends source's state to the members whose own differs.
func (m *member) copyState(ctx context.Context, world *dist.Group, offers []offer, source int) error {
	want := offers[source].Digest
	differs := func(o offer) bool { return o.Digest != want }
	if !slices.ContainsFunc(offers, differs) {
		return nil
	}
	size, needed := int(want.Size), differs(offers[world.Rank()])
	var data []byte
	switch {
	case world.Rank() == source:
		buffer := bytes.NewBuffer(make([]byte, 0, size))
		if _, err := m.State.WriteTo(buffer); err != nil {
			return fmt.Errorf("elastic: State.WriteTo: %w", err)
		}
		if data = buffer.Bytes(); digestOfBytes(data) != want {
			return errUnsteady
		}
	case needed:
		data = make([]byte, size)
	default:
		data = make([]byte, min(size, copyChunk))
	}
	for start := 0; start < size; start += copyChunk {
		chunk := data[start%len(data):][:min(copyChunk, size-start)]
		if err := world.Broadcast(ctx, dist.Slice(chunk), source); err != nil {
			return fmt.Errorf("elastic: copying the state: %w", err)
		}
	}
	if !needed {
		return nil
	}
	if err := ctx.Err(); err != nil || digestOfBytes(data) != want {
		return fmt.Errorf("elastic: copying the state from rank %d: %w", source, cmp.Or(err, errors.New("it arrived damaged")))
	}
	if _, err := m.State.ReadFrom(bytes.NewReader(data)); err != nil {
		return stateError{fmt.Errorf("elastic: State.ReadFrom, of the state of rank %d: %w", source, err)}
	}
	if got, err := digestOf(m.State); err != nil || got != want {
		return stateError{cmp.Or(err, errors.New("elastic: after ReadFrom, State writes other bytes than it has read; ReadFrom must restore all that WriteTo writes"))}
	}
	return nil
}

var errUnsteady = errors.New("elastic: State.WriteTo wrote other bytes the second time; it must be deterministic, so sort the keys of a map")
