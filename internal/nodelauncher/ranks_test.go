package nodelauncher

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/launcher/membership"
)

func TestOnlyARankThatIsStillWantedCanStopTheJob(t *testing.T) {
	for told, stops := range map[membership.Outcome]bool{"": true, membership.Stopped: false} {
		signaled := &process{
			id: "a", conn: new(membership.Conn[membership.Orders, membership.Status]),
			status: membership.Status{Stop: true}, orders: membership.Orders{Outcome: told},
		}
		a := &agent{self: node{Leaving: true}, processes: map[int]*process{0: signaled}}
		r := &roster{Generation: generation{Number: 2}}
		r.Nodes = []*node{a.describe(r)}
		r.review()
		require.Equal(t, stops, r.Stop, "told %q", told)
	}
}
