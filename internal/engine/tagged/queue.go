package tagged

import "slices"

// A queue is a list that reuses its memory. The zero queue is empty.
type queue[T any] struct {
	items []*T
	head  int
}

func (q *queue[T]) all() []*T { return q.items[q.head:] }

func (q *queue[T]) empty() bool { return q.head == len(q.items) }

func (q *queue[T]) first() *T { return q.items[q.head] }

func (q *queue[T]) push(item *T) {
	if q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

// remove takes the i-th of all out.
func (q *queue[T]) remove(i int) *T {
	all := q.all()
	item := all[i]
	if i > len(all)/2 {
		q.items = slices.Delete(q.items, q.head+i, q.head+i+1)
		return item
	}
	if i > 0 {
		copy(all[1:], all[:i])
	}
	all[0] = nil
	q.head++
	if q.empty() {
		q.items, q.head = q.items[:0], 0
	}
	return item
}

func (q *queue[T]) removeIf(unwanted func(*T) bool) {
	q.items = q.items[:q.head+len(slices.DeleteFunc(q.all(), unwanted))]
}
