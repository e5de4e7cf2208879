package store

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
)

// A request is an operation's byte and then its arguments. Numbers are little-endian,
// and a string or a list starts with its length in 8 bytes.
const (
	opValidate   byte = iota // magic
	opSet                    // key, value
	opCompareSet             // key, expected, desired → value
	opGet                    // key → value
	opAdd                    // key, number → number
	opCheck                  // keys → ready or notReady
	opWait                   // keys → ready, later
	opCountKeys              // → number
	opDelete                 // key → 1 or 0
	opAppend                 // key, value
	opMultiGet               // keys → a value for each
	opMultiSet               // count, then that many keys and values
	opCancelWait             // → waitCancelled
	opPing                   // 4 bytes → the same
	opQueuePush              // key, value
	opQueuePop               // key → the length before, and a value unless that is 0
	opQueueLen               // key → number
	opListKeys               // → keys
	opBarrier                // key, size → ready, once size clients have asked
)

// The replies of one byte.
const (
	ready         = 0
	notReady      = 1
	waitCancelled = 1
	refused       = 2 // ours: the token is wrong
	rankLost      = 3 // ours, to a wait: a LostError follows
)

const (
	magic = 0x3C85F7CE

	maxKey   = 8 << 10
	maxValue = 8 << 20
	maxKeys  = 128 << 10 // in one request, where together they may be as long as a value

	userPrefix = "/"     // PyTorch's clients put it before their users' keys
	clientsKey = "init/" // a Python host waits until each client has added 1

	// A LostError that is set under one of these ends all waits on our server: when the
	// client's connection ends, or at once.
	lossKey    = "lockstep/loss"
	failureKey = "lockstep/failure"
)

// tokenKey is the key that a client checks to show its token. A server that knows
// nothing of tokens finds no such key, and keeps no trace of it.
func tokenKey(token string) string {
	sum := sha256.Sum256([]byte(token))
	return userPrefix + "lockstep/token/" + hex.EncodeToString(sum[:])
}

// A message is a request or a reply that is being built.
type message []byte

func (m message) number(n int64) message { return binary.LittleEndian.AppendUint64(m, uint64(n)) }
func (m message) bytes(b []byte) message { return append(m.number(int64(len(b))), b...) }
func (m message) text(s string) message  { return append(m.number(int64(len(s))), s...) }

// A protocolError says that the other end is there, but is no store or no client.
type protocolError string

func (e protocolError) Error() string { return "not the protocol of PyTorch's TCPStore: " + string(e) }

// A decoder keeps its first error, and returns zeros from then on.
type decoder struct {
	r   *bufio.Reader
	err error
}

func (d *decoder) failf(format string, a ...any) {
	if d.err == nil {
		d.err = protocolError(fmt.Sprintf(format, a...))
	}
}

// fixed reads a number of size bytes.
func (d *decoder) fixed(size int) uint64 {
	var b [8]byte
	if d.err == nil {
		_, d.err = io.ReadFull(d.r, b[:size])
	}
	if d.err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(b[:])
}

func (d *decoder) byte() byte    { return byte(d.fixed(1)) }
func (d *decoder) number() int64 { return int64(d.fixed(8)) }

func (d *decoder) length(most int) int {
	n := d.fixed(8)
	if n > uint64(most) {
		d.failf("a length of %d, where %d is the most", n, most)
		return 0
	}
	return int(n)
}

// bytes takes memory as the data comes, so that a length alone costs nothing.
func (d *decoder) bytes(most int) []byte {
	n := d.length(most)
	var b []byte
	for len(b) < n && d.err == nil {
		have := len(b)
		b = append(b, make([]byte, min(n-have, max(have, 4096)))...)
		_, d.err = io.ReadFull(d.r, b[have:])
	}
	if d.err != nil {
		return nil
	}
	return b
}

func (d *decoder) key() string   { return string(d.bytes(maxKey)) }
func (d *decoder) value() []byte { return d.bytes(maxValue) }

func (d *decoder) keys() (keys []string) {
	room := maxValue
	for n := d.length(maxKeys); n > 0 && d.err == nil; n-- {
		key := string(d.bytes(min(maxKey, room)))
		keys, room = append(keys, key), room-len(key)
	}
	return keys
}

func checkLengths(key string, values ...[]byte) error {
	if len(userPrefix)+len(key) > maxKey {
		return fmt.Errorf("a key of %d bytes is too long for the store, which takes %d", len(key), maxKey-len(userPrefix))
	}
	for _, value := range values {
		if len(value) > maxValue {
			return fmt.Errorf("a value of %d bytes is too long for the store, which takes %d", len(value), maxValue)
		}
	}
	return nil
}
