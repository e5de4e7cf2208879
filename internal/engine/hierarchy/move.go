package hierarchy

import "github.com/lockstep/lockstep/internal/engine"

// Leaders exchange their nodes' blocks packed: laid end to end, node by node. To bound that
// memory a call goes window by window, where window k is the k-th part of every block.

// window returns the most of each member's block that is packed at a time.
func (t *Transport) window() int {
	return max(t.chunk/t.size&^(engine.BlockAlign-1), engine.BlockAlign)
}

// A packing is packed memory, divided for each level.
type packing struct {
	all         []byte
	byNode      engine.Blocks
	longestNode int
	home        engine.Blocks // this node's part, by member
}

// pack lays out blocks of the given sizes. It takes no memory until place.
func (t *Transport) pack(sizeOf func(member int) int) (p packing) {
	t.bounds, t.nodeBounds = append(t.bounds[:0], 0), append(t.nodeBounds[:0], 0)
	for i, member := range t.order {
		t.bounds = append(t.bounds, t.bounds[i]+sizeOf(member))
	}
	for node, end := range t.firsts[1:] {
		t.nodeBounds = append(t.nodeBounds, t.bounds[end])
		p.longestNode = max(p.longestNode, t.bounds[end]-t.nodeBounds[node])
	}
	p.byNode, p.home = engine.Uneven(nil, t.nodeBounds), engine.Uneven(nil, t.bounds[t.firsts[t.home]:t.firsts[t.home+1]+1])
	return p
}

func (t *Transport) packedSize() int { return t.bounds[t.size] }

func (p *packing) place(memory []byte) {
	p.all, p.byNode, p.home = memory, p.byNode.In(memory), p.home.In(memory)
}

// forward is the step in which data passes between the root and its leader, if they differ.
func (t *Transport) forward(data []byte, size, root int, toRoot bool) error {
	if t.nodeOf[root] != t.home || t.localRank(root) == leader {
		return t.idle()
	}
	if toRoot {
		return t.node.Forward(data, size, leader, t.localRank(root))
	}
	return t.node.Forward(data, size, t.localRank(root), leader)
}

// Broadcast implements engine.Hierarchy. After the first chunk, the root's node is a chunk
// ahead of the network, and the other nodes are one behind.
func (t *Transport) Broadcast(buf []byte, root int) (err error) {
	for offset := 0; err == nil && (offset == 0 || offset < len(buf)); offset += t.chunk {
		chunk := engine.Clip(buf, offset, t.chunk)
		if t.nodeOf[root] == t.home {
			err = t.up(t.node.Broadcast(chunk, t.localRank(root)))
		} else {
			err = t.up(t.idle())
		}
		if err == nil && t.local == leader {
			err = t.across(t.rail.Broadcast(chunk, t.nodeOf[root]))
		}
		switch {
		case err != nil:
		case t.nodeOf[root] == t.home:
			err = t.down(t.idle())
		default:
			err = t.down(t.node.Broadcast(chunk, leader))
		}
	}
	return err
}

// Gather implements engine.Hierarchy.
func (t *Transport) Gather(dst engine.Blocks, src []byte, longest, root int) (err error) {
	receives, window := engine.Includes(root, t.rank), t.window()
	inPlace := root == engine.Everyone && t.inOrder // dst is packed already
	if inPlace {
		window = max(longest, 1)
	}
	for offset := 0; err == nil && (offset == 0 || offset < longest); offset += window {
		p := t.pack(func(member int) int { return min(max(dst.Size(member)-offset, 0), window) })
		if inPlace {
			p.place(dst.Range(0, t.size))
		} else if receives || t.local == leader {
			p.place(t.packed.Reserve(t.packedSize()))
		}
		err = t.up(t.node.Gather(p.home, engine.Clip(src, offset, window), min(longest-offset, window), leader))
		if err == nil && t.local == leader {
			err = t.across(t.rail.Gather(p.byNode, p.byNode.Of(t.home), p.longestNode, t.nodeOfRoot(root)))
		}
		switch {
		case err != nil:
		case root == engine.Everyone:
			err = t.down(t.node.Broadcast(p.all, leader))
		default:
			err = t.down(t.forward(p.all, t.packedSize(), root, true))
		}
		for i := 0; err == nil && receives && !inPlace && i < t.size; i++ {
			copy(engine.Clip(dst.Of(t.order[i]), offset, window), p.all[t.bounds[i]:])
		}
	}
	return err
}

// Scatter implements engine.Hierarchy.
func (t *Transport) Scatter(dst, src []byte, root int) (err error) {
	blocks, window := engine.Equal(src, len(dst)), t.window()
	for offset := 0; err == nil && (offset == 0 || offset < len(dst)); offset += window {
		own := engine.Clip(dst, offset, window)
		p := t.pack(func(int) int { return len(own) })
		if t.rank == root || t.local == leader {
			p.place(t.packed.Reserve(t.packedSize()))
		}
		for i := 0; t.rank == root && i < t.size; i++ {
			copy(p.all[t.bounds[i]:], engine.Clip(blocks.Of(t.order[i]), offset, window))
		}
		err = t.up(t.forward(p.all, t.packedSize(), root, false))
		if err == nil && t.local == leader {
			err = t.across(t.rail.ScatterV(p.byNode.Of(t.home), p.byNode, p.longestNode, t.nodeOf[root]))
		}
		if err == nil {
			err = t.scatterOnNode(own, &p)
		}
	}
	return err
}

// scatterOnNode is the step that gives each member its block of the leader's packing.
func (t *Transport) scatterOnNode(own []byte, p *packing) error {
	var blocks []byte
	if t.local == leader {
		blocks = p.byNode.Of(t.home)
	}
	return t.down(t.node.Scatter(own, blocks, leader))
}
