package gpu

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// Marks are the points in the program's streams at which the buffers of a started call were
// ready. The call follows those, and not the work that was queued until its turn came.
type Marks struct {
	Invalid error // why a buffer cannot be used

	list     []mark // one for each stream
	typ      elem.Type
	usesHost bool
}

type mark struct {
	stream uintptr
	event  *ncclbind.Event
}

// Empty reports whether there is no stream to follow.
func (m *Marks) Empty() bool { return len(m.list) == 0 }

// Mark adds buffers that are ready once the work now on their streams is done. They must
// have passed Check.
func (g *GPU) Mark(m *Marks, bufs ...elem.Buffer) {
	var latest uintptr
	marked := false
	for _, b := range bufs {
		m.usesHost = m.usesHost || onHost(b)
		if !elem.NeedsCUDA(b) || b.Len() == 0 || m.Invalid != nil || marked && elem.Stream(b) == latest {
			continue
		}
		marked, latest = true, elem.Stream(b)
		m.typ = cmp.Or(m.typ, elem.TypeIn(b))
		i := slices.IndexFunc(m.list, func(k mark) bool { return k.stream == latest })
		if i < 0 {
			i, m.list = len(m.list), append(m.list, mark{stream: latest})
		}
		m.Invalid = g.record(&m.list[i].event, latest)
	}
}

// Unmark empties m.
func (g *GPU) Unmark(m *Marks) {
	for i := range m.list {
		g.recycle(&m.list[i].event)
	}
	*m = Marks{}
}

// onStream calls use with a stream, under the lock that keeps Close from the events.
func (g *GPU) onStream(handle uintptr, use func(ncclbind.Stream) error) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	s, err := d.WrapStream(handle)
	if err != nil {
		return err
	}
	return use(s)
}

// record records *event on a stream. If it is nil, one is lent until recycle.
func (g *GPU) record(event **ncclbind.Event, stream uintptr) error {
	return g.onStream(stream, func(s ncclbind.Stream) (err error) {
		switch last := len(g.spareEvents) - 1; {
		case *event != nil:
		case last >= 0:
			*event, g.spareEvents = g.spareEvents[last], g.spareEvents[:last]
		default:
			if *event, err = g.device.NewUntimedEvent(); err != nil {
				return err
			}
			g.events = append(g.events, *event)
		}
		return (*event).Record(s)
	})
}

// recycle takes *event back. A stream that waits for it is not affected by its next use.
func (g *GPU) recycle(event **ncclbind.Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if *event != nil {
		g.spareEvents, *event = append(g.spareEvents, *event), nil
	}
}
