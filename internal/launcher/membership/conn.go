package membership

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"

	"github.com/lockstep/lockstep/internal/settings/env"
)

// version is that of the messages.
const version = 1

// Listen returns a launcher's socket. It has no file, and so leaves nothing behind.
func Listen() (net.Listener, error) { return net.Listen("unix", "@lockstep-membership-"+rand.Text()) }

// Variable returns the entry of the environment by which a rank finds the listener, and names itself.
func Variable(listener net.Listener, token string) string {
	return env.Membership.Entry(fmt.Sprint(version, " ", listener.Addr(), " ", token))
}

// Offered reports whether this process's launcher can change the members of a job.
func Offered() bool { return env.Membership.Get() != "" }

// Dial connects to this process's launcher, and returns the token for its Status.
func Dial() (conn *Conn[Status, Orders], token string, err error) {
	var theirs int
	var address string
	if _, err := fmt.Sscan(env.Membership.Get(), &theirs, &address, &token); err != nil || theirs != version {
		return nil, "", fmt.Errorf("%s is from another release of distrun; use the one that this program was built with", env.Membership)
	}
	socket, err := net.Dial("unix", address)
	if err != nil {
		return nil, "", fmt.Errorf("cannot reach distrun; run it in the ranks' network namespace, or unset %s: %w", env.Membership, err)
	}
	return NewConn[Status, Orders](socket), token, nil
}

// A Conn sends messages of one type and receives those of the other. A peer that is frozen holds up
// neither side: a message that has not gone out is replaced by the next.
type Conn[Out, In Status | Orders] struct {
	// Received is closed when the connection has ended.
	Received <-chan In

	socket  net.Conn
	pending chan Out
	closed  chan struct{}
}

// NewConn takes socket over.
func NewConn[Out, In Status | Orders](socket net.Conn) *Conn[Out, In] {
	received := make(chan In)
	c := &Conn[Out, In]{Received: received, socket: socket, pending: make(chan Out, 1), closed: make(chan struct{})}
	go c.write()
	go c.read(received)
	return c
}

func (c *Conn[Out, In]) write() {
	for encoder := json.NewEncoder(c.socket); ; {
		select {
		case message := <-c.pending:
			_ = encoder.Encode(message) // read notices a broken connection
		case <-c.closed:
			return
		}
	}
}

func (c *Conn[Out, In]) read(received chan<- In) {
	defer close(received)
	for decoder := json.NewDecoder(c.socket); ; {
		var message In
		if decoder.Decode(&message) != nil {
			return
		}
		select {
		case received <- message:
		case <-c.closed:
			return
		}
	}
}

// Send returns at once. One goroutine at a time may call it.
func (c *Conn[Out, In]) Send(message Out) {
	select {
	case <-c.pending:
	default:
	}
	c.pending <- message
}

// Close ends the connection.
func (c *Conn[Out, In]) Close() {
	close(c.closed)
	_ = c.socket.Close() // nothing is buffered
}
