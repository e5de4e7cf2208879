package network

import "github.com/lockstep/lockstep/internal/engine"

// DoublingAllGather implements engine.Network. In each of log n steps a member doubles the
// blocks that it holds, and every member receives each block once.
//
// Where the size is a power of two, pairs exchange what they hold. Otherwise it is Bruck's
// algorithm: a member holds the blocks from its own on, around the end of the buffer, and
// gets as many again from the rank just past them.
func (t *Transport) DoublingAllGather(dst engine.Blocks, src []byte) error {
	if err := t.agree(); err != nil {
		return err
	}
	result := dst.Range(0, t.size)
	all := dst.In(t.stage(result, t.reserve(&t.in[0], len(result))))
	copy(all.Of(t.rank), src)
	// around lists the messages for count blocks from first on.
	around := func(list func(peer int, data []byte), peer, first, count int) {
		end := min(first+count, t.size)
		list(peer, all.Range(first, end))
		list(peer, all.Range(0, first+count-end))
	}
	for held := 1; held < t.size; held *= 2 {
		if t.cube.guests == 0 {
			partner := t.rank ^ held
			t.receive(partner, all.Range(t.cube.ranksAround(partner, held)))
			t.send(partner, all.Range(t.cube.ranksAround(t.rank, held)))
		} else {
			count := min(held, t.size-held)
			around(t.receive, t.after(held), t.after(held), count)
			around(t.send, t.before(held), t.rank, count)
		}
		if err := t.run(t.moving); err != nil {
			return err
		}
	}
	copyUnlessSame(result, all.Range(0, t.size))
	return nil
}
