package control

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

const sameCalls = "all members must make the same calls in the same order"

// Mismatch ends the current call, whose headers, one for each member, differ. It leaves
// different lists of an AllReduceMany to ExplainLists.
func (m *Monitor) Mismatch(headers []Header) error {
	if onlyListsDiffer(headers) {
		return &listsError{headers}
	}
	if f := m.refusalAmong(headers); f != nil {
		return m.fail(f)
	}

	distinct, callers, odd := partition(headers)
	// Members differ in number only if some refused calls. Go by the earliest.
	behind := int32(0)
	for _, h := range distinct {
		behind = min(behind, int32(h.Seq-m.Header.Seq))
	}
	seq := m.seq + uint64(behind)

	var parts []string
	for _, h := range distinct {
		part := fmt.Sprintf("%s called %v", NameRanks(m.cfg.world(callers[h]...)), h)
		if ahead := h.Seq - uint32(seq); ahead != 0 {
			part += fmt.Sprintf(" as #%d, after an error in #%d", seq+uint64(ahead), seq)
		}
		parts = append(parts, part)
	}
	return m.fail(&Failure{
		Kind: Mismatched, Ranks: m.cfg.world(odd...),
		Text: fmt.Sprintf("dist: call #%d differs: %s; on group %s, %s", seq, List(parts), m.cfg.Label, sameCalls),
	})
}

// partition takes a value for each member. It returns those that occur, who holds each, and
// the members that hold another than the commonest.
func partition[T comparable](values []T) (distinct []T, holders map[T][]int, odd []int) {
	holders = map[T][]int{}
	for member, value := range values {
		if holders[value] == nil {
			distinct = append(distinct, value)
		}
		holders[value] = append(holders[value], member)
	}
	commonest := slices.MaxFunc(distinct, func(a, b T) int { return len(holders[a]) - len(holders[b]) })
	for member, value := range values {
		if value != commonest {
			odd = append(odd, member)
		}
	}
	return distinct, holders, odd
}

// refusalAmong returns the failure that follows if a member's header is ahead because
// it refused the current call.
func (m *Monitor) refusalAmong(headers []Header) (refusal *Failure) {
	var ahead []int
	for member, h := range headers {
		if int32(h.Seq-m.Header.Seq) > 0 && len(ahead) < 4 {
			ahead = append(ahead, member)
		}
	}
	m.table.AskDirectly(ahead)
	start := time.Now()
	poll.For(queryWindow, func() bool {
		answered := true
		for _, member := range ahead {
			s := m.table.Status(member)
			refusal = cmp.Or(refusal, m.refusedBy(member, s.Refusal))
			answered = answered && (s.Age <= time.Since(start) || s.Presence != Present)
		}
		return answered || refusal != nil
	})
	return refusal
}

// refusedBy returns the failure that follows if r covers the current call.
func (m *Monitor) refusedBy(member int, r Refusal) *Failure {
	if m.seq < r.First || m.seq > r.Last {
		return nil
	}
	return m.absentAfter(member, r.Reason)
}

// absentAfter returns the failure of a call that member skipped, for the given reason.
func (m *Monitor) absentAfter(member int, reason string) *Failure {
	ranks := m.cfg.world(member)
	return &Failure{
		Kind: Mismatched, Ranks: ranks,
		Text: fmt.Sprintf("dist: %s cannot complete: %s did not join it, after this error in %s", m.call(), m.cfg.locate(ranks), reason),
	}
}

// A Message is the shape of what one rank sends to another. It holds no pointers.
type Message struct {
	Count      int64
	Type       elem.Type
	Device     bool // the data follows through NCCL
	_          [2]byte
	RecordSize uint32
}

// ShapeOf returns the shape of a message from or into b.
func ShapeOf(b elem.Buffer) Message {
	return Message{Count: int64(b.Len()), Type: elem.TypeIn(b), RecordSize: elem.RecordSize(b)}
}

// Size returns the message's size in bytes.
func (s Message) Size() int {
	if s.Type == elem.Record {
		return int(s.Count) * int(s.RecordSize)
	}
	return int(s.Count) * s.Type.Size()
}

// SameType reports whether two shapes have one element type, or either has none.
func (s Message) SameType(r Message) bool {
	return s.Type == r.Type && s.RecordSize == r.RecordSize || s.Type == elem.None || r.Type == elem.None
}

func (s Message) String() string {
	if s.Device {
		return fmt.Sprintf("%v×%d in device memory", s.Type.Name(s.RecordSize), s.Count)
	}
	return fmt.Sprintf("%v×%d", s.Type.Name(s.RecordSize), s.Count)
}

// MessageSize is the size of a Message in bytes.
const MessageSize = 16

// Fits reports whether a message of shape s is the one that a receiver of shape r
// expects. An empty message fits a buffer that has no type.
func (s Message) Fits(r Message) bool {
	return s.Count == r.Count && s.Device == r.Device && s.SameType(r)
}

// MessageMismatch ends the current call, in which one member sent something else
// than another expected.
func (m *Monitor) MessageMismatch(sender, receiver int, sent, expected Message) error {
	remedy := "the same type and count"
	if sent.Device != expected.Device {
		remedy = "host memory, or both device memory"
	}
	return m.fail(&Failure{
		Kind: Mismatched, Ranks: slices.Compact(m.cfg.world(sender, receiver)),
		Text: fmt.Sprintf("dist: %s: rank %d sent %v, but rank %d expects %v; both sides must give %s",
			m.call(), m.cfg.Ranks[sender], sent, m.cfg.Ranks[receiver], expected, remedy),
	})
}
