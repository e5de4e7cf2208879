package status

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// maxDirect is the most ranks that a survey asks without relays: all of a small job, or
	// those of a large one that no relay has reached.
	maxDirect = 64
	// relayEvery is how often a relay passes on what it has heard.
	relayEvery = 50 * time.Millisecond
)

// relayPlaces says where in a block its relays are, in the order that they are tried. They lie
// far apart, since neighbours share a host, and fall silent together.
var relayPlaces = [...]float64{1.0 / 2, 1.0 / 6, 5.0 / 6}

// A Surveyor answers for one rank, and asks others.
type Surveyor struct {
	Rank int
	Own  func() *Survey // returns this rank's answer
	// Hosts has a name for each rank. Without it, no other rank can be asked.
	Hosts []string
	// Dial connects to another rank's Serve. Its error matches syscall.ECONNREFUSED only if
	// that rank no longer listens.
	Dial func(ctx context.Context, rank int) (net.Conn, error)
}

// Serve answers one request, and closes conn.
func (s *Surveyor) Serve(ctx context.Context, conn net.Conn) {
	defer closeWith(ctx, conn)()
	r, ok := readRequest(conn)
	if !ok || r.First < 0 || r.End > len(s.Hosts) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.Window)
	defer cancel()
	send := func(survey *Survey) {
		if json.NewEncoder(conn).Encode(survey) != nil {
			cancel() // the asker has left
		}
	}
	switch {
	case r.Whole && s.Hosts != nil:
		send(s.survey(ctx, r.Window))
	case r.First < r.End:
		send(s.Own()) // shows at once that this relay lives
		s.relay(ctx, r.First, r.End, send)
	default:
		send(s.Own())
	}
}

// A round collects the answers to the requests that one rank has sent.
type round struct {
	*Surveyor
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	answers chan *Survey
}

func (s *Surveyor) newRound(ctx context.Context) *round {
	r := &round{Surveyor: s, answers: make(chan *Survey)}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

func (r *round) close() {
	r.cancel()
	r.tasks.Wait()
}

// ask sends q to a rank, which may be this one.
func (r *round) ask(rank int, q request) {
	heard := func(s *Survey) {
		select {
		case r.answers <- s:
		case <-r.ctx.Done():
		}
	}
	r.tasks.Go(func() {
		conn, err := r.connect(rank)
		if err == nil {
			_ = ask(r.ctx, conn, q, heard) // a rank that fails to answer is silent
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			heard(absent(rank, r.Hosts[rank], Ended))
		}
	})
}

func (r *round) connect(rank int) (net.Conn, error) {
	if rank != r.Rank {
		return r.Dial(r.ctx, rank)
	}
	near, far := net.Pipe()
	go r.Serve(r.ctx, far)
	return near, nil
}

// relay asks the other ranks from first up to end, and sends their answers in batches.
func (s *Surveyor) relay(ctx context.Context, first, end int, send func(*Survey)) {
	r := s.newRound(ctx)
	defer r.close()
	open := 0
	for rank := first; rank < end; rank++ {
		if rank != s.Rank {
			r.ask(rank, request{})
			open++
		}
	}
	batch := new(Survey)
	for tick := time.Tick(relayEvery); open > 0; {
		select {
		case answer := <-r.answers:
			batch.add(answer)
			open--
		case <-tick:
			if batch.Ranks != nil {
				send(batch)
				batch = new(Survey)
			}
		case <-ctx.Done():
			return
		}
	}
	send(batch)
}

// A block is the ranks that one relay asks.
type block struct {
	first, end int
	relays     []int // that have been asked
}

// reached reports whether one of b's relays has answered, and so has asked all its ranks.
func (b *block) reached(all *Survey) bool {
	for _, rank := range b.relays {
		if all.presence(rank) == Answered {
			return true
		}
	}
	return false
}

// survey asks the whole job. It returns when all have answered or ctx ends, which is after window.
func (s *Surveyor) survey(ctx context.Context, window time.Duration) *Survey {
	r := s.newRound(ctx)
	defer r.close()
	size, all := len(s.Hosts), new(Survey)
	var blocks []block
	if size > maxDirect {
		width := int(math.Sqrt(float64(size))) + 1
		for first := 0; first < size; first += width {
			blocks = append(blocks, block{first: first, end: min(first+width, size)})
		}
	}

	// The first steps each give every block that has not been reached another relay. The next
	// asks directly, and the last only waits.
	asked := make([]bool, size)
	step, next := 0, time.NewTimer(0)
	defer next.Stop()
	for len(all.Ranks) < size && ctx.Err() == nil {
		select {
		case answer := <-r.answers:
			all.add(answer)
		case <-ctx.Done():
		case <-next.C:
			if blocks != nil && step < len(relayPlaces) {
				r.askRelays(blocks, all, relayPlaces[step], window)
				next.Reset(window / time.Duration(len(relayPlaces)+2))
				step++
			} else {
				r.askUnheard(all, asked)
			}
		}
	}

	for _, b := range blocks {
		for _, rank := range b.relays {
			asked[rank] = true
		}
		for rank, reached := b.first, b.reached(all); reached && rank < b.end; rank++ {
			asked[rank] = true
		}
	}
	for rank, host := range s.Hosts {
		if asked[rank] && all.presence(rank) == 0 {
			all.add(absent(rank, host, Silent))
		}
	}
	return all
}

func (r *round) askRelays(blocks []block, all *Survey, place float64, window time.Duration) {
	for i := range blocks {
		if b := &blocks[i]; !b.reached(all) {
			relay := b.first + int(place*float64(b.end-b.first))
			b.relays = append(b.relays, relay)
			r.ask(relay, request{First: b.first, End: b.end, Window: window})
		}
	}
}

// askUnheard asks the first ranks of which nothing is known, and marks them in asked.
func (r *round) askUnheard(all *Survey, asked []bool) {
	for rank, left := 0, maxDirect; rank < len(asked) && left > 0; rank++ {
		if all.presence(rank) == 0 {
			r.ask(rank, request{})
			asked[rank] = true
			left--
		}
	}
}
