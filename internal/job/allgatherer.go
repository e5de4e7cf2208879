package job

import "github.com/lockstep/lockstep/internal/engine"

// An allGatherer makes an engine a control.AllGatherer.
type allGatherer struct{ *engine.Engine }

func (g allGatherer) AllGatherUneven(all []byte, bounds []int, mine []byte, longest int) error {
	return g.Gather(engine.Uneven(all, bounds), mine, longest, engine.Everyone)
}
