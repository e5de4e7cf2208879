package tcp

import "slices"

// A queue is first in, first out, and reuses its memory.
type queue[T any] struct {
	items []T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }

// all returns the items, oldest first, until the queue next changes.
func (q *queue[T]) all() []T { return q.items[q.head:] }

func (q *queue[T]) first() T { return q.items[q.head] }

func (q *queue[T]) push(item T) { q.items = append(q.items, item) }

func (q *queue[T]) pop() T {
	item := q.first()
	clear(q.items[q.head:][:1])
	q.head++
	if q.head >= q.len() {
		q.items = slices.Delete(q.items, 0, q.head)
		q.head = 0
	}
	return item
}

// remove drops the items for which drop returns true. It asks once about each, in order.
func (q *queue[T]) remove(drop func(T) bool) {
	kept := slices.DeleteFunc(q.all(), drop)
	q.items = q.items[:q.head+len(kept)]
}
