package remote

import (
	"encoding/json"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
)

// messageLimit leaves room for a failure that names every rank of the largest job.
const messageLimit = 4 << 20

type kind uint8

const (
	ask      kind = iota + 1 // for the receiver's news in Group, now and when it changes
	relayAsk                 // for news of Ranks
	update                   // Reports, and the group's Failure if it has one
	question                 // to a control.Detector
	answer
	claim // to print the error that ends the job
	grant
	deny
	end // that error has been printed
)

type message struct {
	Kind    kind
	Group   uint64           `json:",omitempty"`
	Ranks   []int            `json:",omitempty"`
	Reports []report         `json:",omitempty"`
	Failure *control.Failure `json:",omitempty"`

	ID       uint64            `json:",omitempty"` // of a question, and of its answer
	Question *control.Question `json:",omitempty"`
	Answer   *control.Answer   `json:",omitempty"`
}

// A report is the status of a world rank.
type report struct {
	Rank int
	control.Status
}

func (m *message) encode() []byte {
	text, _ := json.Marshal(m) // it holds only numbers and strings
	return append(text, '\n')
}

// decode returns nil unless text is a message that fits a job of the given size.
func decode(text []byte, size int) *message {
	var m message
	outside := func(rank int) bool { return rank < 0 || rank >= size }
	absurd := func(r report) bool {
		return outside(r.Rank) || r.Presence == control.Unseen || r.Presence > control.Gone || r.Age < 0 || r.Age > never
	}
	if json.Unmarshal(text, &m) != nil || m.Kind < ask || m.Kind > end || slices.ContainsFunc(m.Ranks, outside) ||
		slices.ContainsFunc(m.Reports, absurd) || m.Failure != nil && !m.Failure.Valid(size) {
		return nil
	}
	return &m
}
