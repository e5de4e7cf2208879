package hierarchy

import "github.com/lockstep/lockstep/internal/engine"

// CombinedAllToAll implements engine.Hierarchy. All blocks from one node to another travel in
// one message, as a square of widest × widest blocks, each padded to longest.
func (t *Transport) CombinedAllToAll(dst, src engine.Blocks, longest int) error {
	nodes, locals := len(t.firsts)-1, len(t.membersOf(t.home))
	strip := t.widest * longest // a member's blocks to or from one node
	row, square := nodes*strip, t.widest*strip
	// eachBlock calls use with every member, and where its block lies in a row.
	eachBlock := func(use func(member, offset int)) {
		for node := range nodes {
			for local, member := range t.membersOf(node) {
				use(member, node*strip+local*longest)
			}
		}
	}
	own := t.packed.Reserve(row)
	eachBlock(func(member, offset int) { copy(own[offset:], src.Of(member)) })

	var matrix []byte // the leader's: a row for each member of its node
	if t.local == leader {
		matrix = t.matrix.Reserve(locals * row)
	}
	if err := t.up(t.node.Gather(engine.Equal(matrix, row), own, row, leader)); err != nil {
		return err
	}
	if t.local == leader {
		squares := t.arrivals.Reserve(2 * nodes * square)
		out, in := squares[:nodes*square], squares[nodes*square:]
		for sender := range locals {
			for node := range nodes {
				copy(out[node*square+sender*strip:], matrix[sender*row+node*strip:][:strip])
			}
		}
		if err := t.across(t.rail.AllToAll(engine.Equal(in, square), engine.Equal(out, square), square)); err != nil {
			return err
		}
		for receiver := range locals {
			// The strips in all squares are in the order of the blocks in a row.
			for sender := range nodes * t.widest {
				copy(matrix[receiver*row+sender*longest:], in[sender*strip+receiver*longest:][:longest])
			}
		}
	}
	if err := t.down(t.node.Scatter(own, matrix, leader)); err != nil {
		return err
	}
	eachBlock(func(member, offset int) { copy(dst.Of(member), own[offset:]) })
	return nil
}

// DirectAllToAll implements engine.Hierarchy. The all-to-all within the node is its first step.
func (t *Transport) DirectAllToAll(dst, src engine.Blocks, longest int) error {
	members := t.membersOf(t.home)
	onNode := func(local int) int { return members[local] }
	err := t.node.AllToAll(dst.Select(len(members), onNode, &t.dstExtents), src.Select(len(members), onNode, &t.srcExtents), longest)
	if !t.agreed {
		err = t.barrierAfter(err)
	}
	if err != nil {
		return err
	}
	elsewhere := func(member int) int {
		if t.nodeOf[member] == t.home {
			return engine.NoBlock
		}
		return member
	}
	t.flatNet.SetAgreed()
	route := engine.Route{From: engine.Everyone, To: engine.Everyone, PerReceiver: true, Block: longest}
	return t.flatNet.Direct(route, dst.Select(t.size, elsewhere, &t.dstExtents), src.Select(t.size, elsewhere, &t.srcExtents))
}
