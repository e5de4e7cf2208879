package store

import (
	"bufio"
	"crypto/subtle"
	"encoding/binary"
	"net"
	"slices"
	"time"
)

// greetingTime is how long a stranger may hold a connection.
const greetingTime = time.Minute

// A visitor is a server's end of one connection. Each reply is one Write, which
// keeps a wait's late reply apart from the others.
type visitor struct {
	decoder
	conn    net.Conn
	table   *table
	endWait func()
}

// attend serves one client until it leaves or errs.
func (s *Server) attend(conn net.Conn) {
	v := &visitor{decoder: decoder{r: bufio.NewReader(conn)}, conn: conn, table: s.table, endWait: func() {}}
	v.err = conn.SetDeadline(time.Now().Add(greetingTime))
	if v.admit(s.tokenKey) {
		for v.err = conn.SetDeadline(time.Time{}); v.err == nil; {
			v.answer()
		}
	}
	_ = conn.Close() // first, in case the wait is stuck in its Write
	v.endWait()
}

// admit reads the magic number and, if there is a token, the check that shows it.
// PyTorch's client pings in between.
func (v *visitor) admit(tokenKey string) bool {
	if v.byte() != opValidate || v.fixed(4) != magic {
		return false
	}
	if tokenKey == "" {
		return true
	}
	op := v.byte()
	if op == opPing {
		v.pong()
		op = v.byte()
	}
	if op != opCheck || v.number() != 1 {
		return false
	}
	if subtle.ConstantTimeCompare(v.bytes(len(tokenKey)), []byte(tokenKey)) == 0 {
		v.reply(message{refused})
		return false
	}
	v.reply(message{ready})
	return v.err == nil
}

func (v *visitor) reply(m message) {
	if v.err == nil {
		_, v.err = v.conn.Write(m)
	}
}

func (v *visitor) pong() { v.reply(binary.LittleEndian.AppendUint32(nil, uint32(v.fixed(4)))) }

// update does nothing for a request that was cut short.
func (v *visitor) update(key string, f change) (value []byte) {
	if v.err == nil {
		value, v.err = v.table.update(key, f)
	}
	return value
}

func (v *visitor) add(key string, delta int64) (sum int64) {
	v.update(key, addTo(delta, &sum))
	return sum
}

// answer serves one request.
func (v *visitor) answer() {
	switch op := v.byte(); op {
	case opValidate:
		if v.fixed(4) != magic {
			v.failf("a wrong magic number")
		}
	case opPing:
		v.pong()
	case opSet:
		v.update(v.key(), setTo(v.value()))
	case opMultiSet:
		for n := v.length(maxKeys); n > 0 && v.err == nil; n-- {
			v.update(v.key(), setTo(v.value()))
		}
	case opAppend:
		v.update(v.key(), appendTo(v.value()))
	case opCompareSet:
		v.reply(message{}.bytes(v.update(v.key(), swap(v.value(), v.value()))))
	case opAdd:
		v.reply(message{}.number(v.add(v.key(), v.number())))
	case opGet:
		v.reply(message{}.bytes(v.table.get(v.key())))
	case opMultiGet:
		for _, key := range v.keys() {
			if v.err == nil {
				v.reply(message{}.bytes(v.table.get(key)))
			}
		}
	case opDelete:
		if key := v.key(); v.err == nil {
			v.reply(message{}.number(v.table.remove(key)))
		}
	case opCountKeys:
		v.reply(message{}.number(v.table.count()))
	case opListKeys:
		keys := v.table.keys()
		v.reply(message{}.number(int64(len(keys))))
		for _, key := range keys {
			v.reply(message{}.text(key))
		}
	case opCheck:
		if v.table.has(v.keys()) {
			v.reply(message{ready})
		} else {
			v.reply(message{notReady})
		}
	case opWait:
		v.wait(v.keys())
	case opCancelWait:
		v.endWait()
		v.reply(message{waitCancelled})
	case opBarrier:
		v.barrier(v.key(), v.number())
	case opQueuePush, opQueuePop, opQueueLen:
		v.useQueue(op, v.key())
	default:
		v.failf("operation %d", op)
	}
}

// wait replies from another goroutine, so that this one can read a cancellation.
func (v *visitor) wait(keys []string) {
	if v.err != nil {
		return
	}
	v.endWait()
	if v.table.has(keys) {
		v.reply(message{ready})
		return
	}
	cancel, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if !slices.ContainsFunc(keys, func(key string) bool { return !v.table.await(key, cancel) }) {
			_, _ = v.conn.Write(message{ready}) // the reader finds a broken connection
		}
	}()
	v.endWait = func() {
		close(cancel)
		<-done
		v.endWait = func() {}
	}
}

// barrier waits for a key outside the users' own, which the last to come sets.
func (v *visitor) barrier(key string, size int64) {
	open := "barrier" + key
	if v.add(key, 1) >= size {
		v.update(open, setTo(nil))
	}
	v.wait([]string{open})
}

func (v *visitor) useQueue(op byte, key string) {
	switch {
	case v.err != nil:
	case op == opQueueLen:
		v.reply(message{}.number(v.table.queueLen(key)))
	case op == opQueuePush:
		if value := v.value(); v.err == nil {
			v.err = v.table.push(key, value)
		}
	default:
		value, length := v.table.pop(key)
		m := message{}.number(length)
		if length > 0 {
			m = m.bytes(value)
		}
		v.reply(m)
	}
}
