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
	"github.com/lockstep/lockstep/internal/proc"
)

// save checks that all members have one state, and writes it if the job has a Dir. Rank 0 writes
// first. Then the first rank of each other host does, unless it sees that file. So the loss of
// a host with a disk of its own loses no checkpoint.
func (m *member) save(ctx context.Context, world *dist.Group) error {
	offers, _, err := m.gatherOffers(ctx, world)
	if err != nil || m.Dir == "" {
		return err
	}
	for _, writes := range []bool{world.Rank() == 0, world.Rank() != 0 && dist.NodeGroup().Rank() == 0} {
		var failure error
		if writes {
			failure = m.files.write(m.progress, m.State, offers[0].Digest)
		}
		if err := shareError(ctx, world, failure); err != nil {
			return fmt.Errorf("elastic: saving after %d steps: %w", m.Step, err)
		}
	}
	m.files.previous = m.Step
	return nil
}

// shareError returns on all members the failure of the first that has one.
func shareError(ctx context.Context, world *dist.Group, failure error) error {
	text := ""
	if failure != nil {
		failure = fmt.Errorf("rank %d (%s): %w", world.Rank(), proc.Hostname(), failure)
		text = failure.Error()
	}
	texts, err := dist.AllGatherObjects(ctx, world, text)
	if first := cmp.Or(texts...); first != "" {
		err = errors.New(first)
	}
	return cmp.Or(failure, err)
}

// A candidate is a checkpoint that a member sees.
type candidate struct {
	step int64
	rank int
}

// resume has one member read the highest valid checkpoint that any sees, above the given step.
func (m *member) resume(ctx context.Context, world *dist.Group, after int64) (resumed bool, err error) {
	if m.Dir == "" {
		return false, nil
	}
	candidates, err := m.findCandidates(ctx, world, after)
	if err != nil {
		return false, err
	}
	var faults []string
	for _, c := range candidates {
		var fault string
		var unfit error
		if world.Rank() == c.rank {
			fault, unfit = m.restore(c.step)
		}
		if err := shareError(ctx, world, unfit); unfit != nil {
			return false, stateError{fmt.Errorf("elastic: resuming: %w", err)}
		} else if err != nil {
			return false, fmt.Errorf("elastic: resuming: %w", err)
		}
		if fault, err = dist.BroadcastObject(ctx, world, fault, c.rank); err != nil {
			return false, err
		}
		if fault == "" {
			m.files.previous = c.step
			if world.Rank() == 0 {
				for _, fault := range faults {
					slog.Warn("elastic: passing over " + fault)
				}
				slog.Info("elastic: resuming from " + m.files.path(c.step))
			}
			return true, nil
		}
		if !slices.Contains(faults, fault) { // members that share the folder find the same
			faults = append(faults, fault)
		}
	}
	if faults != nil && after < 0 {
		return false, fmt.Errorf("elastic: no checkpoint can be read: %s; restore one, or empty the folder to start afresh", faults[0])
	}
	return false, nil
}

// findCandidates returns the highest steps first.
func (m *member) findCandidates(ctx context.Context, world *dist.Group, after int64) ([]candidate, error) {
	steps, failure := m.files.list()
	if failure == nil && dist.NodeGroup().Rank() == 0 {
		failure = m.files.probe() // now, and not after hours of training
	}
	if err := shareError(ctx, world, failure); err != nil {
		return nil, fmt.Errorf("elastic: the folder for checkpoints: %w", err)
	}
	lists, err := dist.AllGatherObjects(ctx, world, steps)
	var candidates []candidate
	for rank, list := range lists {
		for _, step := range list {
			if step > after {
				candidates = append(candidates, candidate{step, rank})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.step, a.step) })
	return candidates, err
}

// restore reads a checkpoint into State. It returns what is wrong with the file, or else
// why State refuses it.
func (m *member) restore(step int64) (fault string, unfit error) {
	var data bytes.Buffer
	p, err := m.files.read(step, &data)
	if err != nil {
		return fmt.Sprintf("%s on %s: %v", m.files.path(step), proc.Hostname(), err), nil
	}
	if _, err := m.State.ReadFrom(&data); err != nil {
		return "", fmt.Errorf("%s does not fit this program's State: %w", m.files.path(step), err)
	}
	m.setProgress(p)
	m.synced, m.missed = m.generation, false
	return "", nil
}
