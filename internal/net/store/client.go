package store

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/lockstep/lockstep/internal/proc/limits"
	"github.com/lockstep/lockstep/internal/settings/env"
)

var (
	errLost    = errors.New("lost the store")
	errRefused = errors.New("the store refused this process; give all ranks the same " + string(env.StoreToken))
)

// A Client is a connection to a [Server] or to PyTorch's. Its calls run one at a
// time. A context may end a wait; if it ends any other call, the client is lost.
type Client struct {
	conn    net.Conn
	guarded bool          // the server asked for the token
	turn    chan struct{} // a lock on in
	in      decoder
}

// Dial connects to the server at address. It keeps trying until the server is there
// or ctx ends.
func Dial(ctx context.Context, address, token string) (*Client, error) {
	return dial(ctx, address, token, new(obstacle))
}

func dial(ctx context.Context, address, token string, o *obstacle) (*Client, error) {
	var last error
	for retry := (backoff{}); ; {
		c, err := dialOnce(ctx, address, token)
		if err == nil || IsRefusal(err) {
			return c, err
		}
		// An attempt that the deadline cut short says less than the one before it.
		deadline, limited := ctx.Deadline()
		cutShort := ctx.Err() != nil || limited && !time.Now().Before(deadline)
		if last == nil || !cutShort {
			last = err
			o.note(err)
		}
		if err := retry.pause(ctx); err != nil {
			return nil, fmt.Errorf("no store answers (%v): %w", last, err) //nolint:errorlint // only the context's error is the cause
		}
	}
}

// IsRefusal reports whether Dial has failed in a way that trying again would not cure.
func IsRefusal(err error) bool {
	return errors.Is(err, errRefused) || errors.As(err, new(protocolError)) || limits.OutOfFiles(err)
}

func newClient(conn net.Conn) *Client {
	return &Client{conn: conn, turn: make(chan struct{}, 1), in: decoder{r: bufio.NewReader(conn)}}
}

func dialOnce(ctx context.Context, address, token string) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := newClient(conn)
	var answer byte
	err = c.call(ctx, append(validation(), opCheck).number(1).text(tokenKey(token)), func() { answer = c.answer(refused) })
	switch {
	case err == nil && answer == refused:
		err = errRefused
	case err == nil:
		c.guarded = answer == ready
		err = c.call(ctx, message{opAdd}.text(clientsKey).number(1), func() { c.in.number() })
	case errors.As(err, new(protocolError)):
		err = fmt.Errorf("another program has the port; choose a free one: %w", c.in.err)
	case ctx.Err() != nil:
		err = errors.New("something has the port, but is silent")
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return c, nil
}

// Close ends the connection, and any call on it.
func (c *Client) Close() error { return c.conn.Close() }

// Set stores value under key.
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	if err := checkLengths(key, value); err != nil {
		return err
	}
	// A set has no reply, so a check shows that it has arrived.
	request := append(keyed(opSet, key).bytes(value), listed(opCheck, key)...)
	return c.call(ctx, request, func() { c.answer(notReady) })
}

// Check reports whether key has a value.
func (c *Client) Check(ctx context.Context, key string) (found bool, err error) {
	if err = checkLengths(key); err == nil {
		err = c.call(ctx, listed(opCheck, key), func() { found = c.answer(notReady) == ready })
	}
	return found && err == nil, err
}

// Get waits until key has a value, and returns it.
func (c *Client) Get(ctx context.Context, key string) (value []byte, err error) {
	err = c.await(ctx, key, func(limit context.Context) {
		c.exchange(limit, keyed(opGet, key), func() { value = c.in.value() })
	})
	return value, err
}

// Wait waits until key has a value.
func (c *Client) Wait(ctx context.Context, key string) error {
	return c.await(ctx, key, func(context.Context) {})
}

// await calls then once key has a value, with a context that ends a little after ctx.
func (c *Client) await(ctx context.Context, key string, then func(limit context.Context)) error {
	if err := checkLengths(key); err != nil {
		return err
	}
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	limit, cancel := extend(ctx, grace) // an orderly end keeps the connection usable
	defer cancel()
	arrived := true // on a broken connection, so that its error is returned
	c.exchange(limit, listed(opWait, key), func() { arrived = c.awaitReply(ctx) })
	if !arrived {
		c.exchange(limit, message{opCancelWait}, func() {
			if reply, _ := c.waitReply(); reply != waitCancelled { // the wait ended just now
				c.answer(waitCancelled)
			}
		})
		return context.Cause(ctx)
	}
	reply, loss := c.waitReply()
	if reply == rankLost && c.in.err == nil {
		return decodeLoss(loss)
	}
	if reply != ready {
		c.in.failf("a reply of %q", reply)
	}
	then(limit)
	return c.failure(ctx)
}

// Add adds delta to the counter under key, which starts at 0, and returns the sum.
func (c *Client) Add(ctx context.Context, key string, delta int64) (sum int64, err error) {
	if err = checkLengths(key); err == nil {
		err = c.call(ctx, keyed(opAdd, key).number(delta), func() { sum = c.in.number() })
	}
	return sum, err
}

// CompareSet stores desired if key holds expected, or is absent and expected is
// empty. It returns what key holds then, or expected if it is still absent.
func (c *Client) CompareSet(ctx context.Context, key string, expected, desired []byte) (value []byte, err error) {
	if err = checkLengths(key, expected, desired); err == nil {
		err = c.call(ctx, keyed(opCompareSet, key).bytes(expected).bytes(desired), func() { value = c.in.value() })
	}
	return value, err
}

func validation() message                { return binary.LittleEndian.AppendUint32(message{opValidate}, magic) }
func keyed(op byte, key string) message  { return message{op}.text(userPrefix + key) }
func listed(op byte, key string) message { return message{op}.number(1).text(userPrefix + key) }

func (c *Client) lock(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *Client) unlock() { <-c.turn }

func (c *Client) call(ctx context.Context, request message, readReply func()) error {
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	c.exchange(ctx, request, readReply)
	return c.failure(ctx)
}

// exchange gives up on the connection if ctx ends first.
func (c *Client) exchange(ctx context.Context, request message, readReply func()) {
	if c.in.err != nil {
		return
	}
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })
	_, c.in.err = c.conn.Write(request)
	readReply()
	if !stop() && c.in.err == nil {
		c.in.err = os.ErrDeadlineExceeded
	}
}

// awaitReply reports false if ctx ended first. It consumes nothing.
func (c *Client) awaitReply(ctx context.Context) bool {
	if c.in.err != nil {
		return true
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.conn.SetReadDeadline(time.Now())
		close(interrupted)
	})
	_, err := c.in.r.Peek(1)
	if stop() {
		c.in.err = err
		return true
	}
	<-interrupted
	c.in.err = c.conn.SetReadDeadline(time.Time{})
	return false
}

// waitReply reads how a wait has ended.
func (c *Client) waitReply() (reply byte, loss []byte) {
	reply = c.answer(rankLost)
	if reply == rankLost {
		loss = c.in.bytes(maxKey)
	}
	return reply, loss
}

// answer reads a reply of one byte.
func (c *Client) answer(most byte) byte {
	b := c.in.byte()
	if b > most {
		c.in.failf("a reply of %q", b)
	}
	return b
}

func (c *Client) failure(ctx context.Context) error {
	switch {
	case c.in.err == nil:
		return nil
	case errors.As(c.in.err, new(protocolError)):
		return c.in.err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", errLost, c.in.err)
}
