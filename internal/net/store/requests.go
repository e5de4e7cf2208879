package store

import (
	"bufio"
	"crypto/subtle"
	"encoding/binary"
	"net"
	"slices"
	"time"
)

// handshakeLimit is how long an unauthenticated client may hold a connection.
const handshakeLimit = time.Minute

// A clientConn is a server's end of one connection. Each reply is one Write, which
// keeps a wait's late reply apart from the others.
type clientConn struct {
	decoder
	conn    net.Conn
	table   *table
	endWait func()
	loss    []byte // for the others, when the connection ends
}

// serveClient serves one client until it leaves or errs.
func (s *Server) serveClient(conn net.Conn) {
	c := &clientConn{decoder: decoder{r: bufio.NewReader(conn)}, conn: conn, table: s.table, endWait: func() {}}
	c.err = conn.SetDeadline(time.Now().Add(handshakeLimit))
	if c.authenticate(s.tokenKey) {
		c.err = conn.SetDeadline(time.Time{})
		for c.err == nil {
			c.answer()
		}
	}
	_ = conn.Close() // first, in case the wait is stuck in its Write
	c.endWait()
	c.table.lose(c.loss)
}

// authenticate reads the magic number and, if there is a token, the check that shows it.
// PyTorch's client pings in between.
func (c *clientConn) authenticate(tokenKey string) bool {
	if c.byte() != opValidate || c.fixed(4) != magic {
		return false
	}
	if tokenKey == "" {
		return true
	}
	op := c.byte()
	if op == opPing {
		c.pong()
		op = c.byte()
	}
	if op != opCheck || c.number() != 1 {
		return false
	}
	if subtle.ConstantTimeCompare(c.bytes(len(tokenKey)), []byte(tokenKey)) == 0 {
		c.reply(message{refused})
		return false
	}
	c.reply(message{ready})
	return c.err == nil
}

func (c *clientConn) reply(m message) {
	if c.err == nil {
		_, c.err = c.conn.Write(m)
	}
}

func (c *clientConn) pong() { c.reply(binary.LittleEndian.AppendUint32(nil, uint32(c.fixed(4)))) }

// update does nothing for a request that was cut short.
func (c *clientConn) update(key string, f change) (value []byte) {
	if c.err == nil {
		value, c.err = c.table.update(key, f)
	}
	return value
}

func (c *clientConn) set(key string, value []byte) {
	switch {
	case key != userPrefix+lossKey && key != userPrefix+failureKey:
		c.update(key, setTo(value))
	case c.err != nil:
	case len(value) > maxKey:
		c.failf("a loss of %d bytes", len(value))
	case key == userPrefix+failureKey:
		c.table.lose(value)
	default:
		c.loss = value
	}
}

func (c *clientConn) add(key string, delta int64) (sum int64) {
	c.update(key, addTo(delta, &sum))
	return sum
}

// answer serves one request.
func (c *clientConn) answer() {
	switch op := c.byte(); op {
	case opValidate:
		if c.fixed(4) != magic {
			c.failf("a wrong magic number")
		}
	case opPing:
		c.pong()
	case opSet:
		c.set(c.key(), c.value())
	case opMultiSet:
		for n := c.length(maxKeys); n > 0 && c.err == nil; n-- {
			c.update(c.key(), setTo(c.value()))
		}
	case opAppend:
		c.update(c.key(), appendTo(c.value()))
	case opCompareSet:
		c.reply(message{}.bytes(c.update(c.key(), swap(c.value(), c.value()))))
	case opAdd:
		c.reply(message{}.number(c.add(c.key(), c.number())))
	case opGet:
		c.reply(message{}.bytes(c.table.get(c.key())))
	case opMultiGet:
		for _, key := range c.keys() {
			if c.err == nil {
				c.reply(message{}.bytes(c.table.get(key)))
			}
		}
	case opDelete:
		key := c.key()
		if c.err == nil {
			c.reply(message{}.number(c.table.remove(key)))
		}
	case opCountKeys:
		c.reply(message{}.number(c.table.count()))
	case opListKeys:
		keys := c.table.keys()
		c.reply(message{}.number(int64(len(keys))))
		for _, key := range keys {
			c.reply(message{}.text(key))
		}
	case opCheck:
		if c.table.has(c.keys()) {
			c.reply(message{ready})
		} else {
			c.reply(message{notReady})
		}
	case opWait:
		c.wait(c.keys())
	case opCancelWait:
		c.endWait()
		c.reply(message{waitCancelled})
	case opBarrier:
		c.barrier(c.key(), c.number())
	case opQueuePush, opQueuePop, opQueueLen:
		c.useQueue(op, c.key())
	default:
		c.failf("operation %d", op)
	}
}

// wait replies from another goroutine, so that this one can read a cancellation.
func (c *clientConn) wait(keys []string) {
	if c.err != nil {
		return
	}
	c.endWait()
	if c.table.has(keys) {
		c.reply(message{ready})
		return
	}
	cancel, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if !slices.ContainsFunc(keys, func(key string) bool { return !c.table.await(key, cancel) }) {
			_, _ = c.conn.Write(message{ready}) // the reader finds a broken connection
		} else if loss := c.table.firstLoss(); loss != nil {
			_, _ = c.conn.Write(message{rankLost}.bytes(loss))
		}
	}()
	c.endWait = func() {
		close(cancel)
		<-done
		c.endWait = func() {}
	}
}

// barrier waits for a key outside the users' own, which the last to come sets.
func (c *clientConn) barrier(key string, size int64) {
	open := "barrier" + key
	if c.add(key, 1) >= size {
		c.update(open, setTo(nil))
	}
	c.wait([]string{open})
}

func (c *clientConn) useQueue(op byte, key string) {
	switch {
	case c.err != nil:
	case op == opQueueLen:
		c.reply(message{}.number(c.table.queueLen(key)))
	case op == opQueuePush:
		value := c.value()
		if c.err == nil {
			c.err = c.table.push(key, value)
		}
	default:
		value, length := c.table.pop(key)
		m := message{}.number(length)
		if length > 0 {
			m = m.bytes(value)
		}
		c.reply(m)
	}
}
