package job

import "slices"

// StepsOfNewGroup is how many there are.
var StepsOfNewGroup = len(new(plan).steps())

// NewGroupWith is NewGroup of all members, which calls extra after the given number of steps.
func (g *Group) NewGroupWith(after int, extra func() error) (*Group, error) {
	p := g.plan(sequence(len(g.Ranks)), g.Settings, "")
	return p.run(slices.Insert(p.steps(), after, extra))
}
