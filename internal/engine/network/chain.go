package network

import "github.com/lockstep/lockstep/internal/engine"

// ChainBroadcast implements engine.Network. The members form a chain from the root on. In
// step k each receives segment k from the one before it, and passes segment k-1 on. So every
// link carries the buffer once, and all links work at the same time.
func (t *Transport) ChainBroadcast(buf []byte, root, segment int) error {
	if err := t.agree(); err != nil {
		return err
	}
	isLast := t.after(1) == root
	var previous []byte
	for k := 0; ; k++ {
		part := engine.Clip(buf, k*segment, segment)
		staged := t.stage(part, t.reserve(&t.in[k%2], segment))
		if t.rank != root {
			t.receive(t.before(1), staged)
		}
		if !isLast {
			t.send(t.after(1), previous)
		}
		if err := t.start(); err != nil {
			return err
		}
		// The copies, which staging alone needs, run while the step is under way.
		if t.rank == root {
			copyUnlessSame(staged, part)
		} else if k > 0 {
			copyUnlessSame(engine.Clip(buf, (k-1)*segment, segment), previous)
		}
		if err := t.finish(t.moving); err != nil {
			return err
		}
		previous = staged
		if len(part) == 0 {
			return nil
		}
	}
}
