package mesh

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
)

// A Token is the secret that the ranks of one job share.
type Token [16]byte

// NewToken returns a random token.
func NewToken() (t Token) {
	_, _ = rand.Read(t[:]) // it never fails
	return t
}

// A connection opens in three steps of fixed sizes. The caller says who it is, whom
// it wants and a random number. The listener answers with a random number and its
// proof. The caller sends its own proof on the one connection that it keeps.

type hello struct {
	From, To uint32
	Service  Service
	Nonce    Token
}

type answer struct {
	Nonce Token
	Proof proof
}

type proof [sha256.Size]byte

// The sides of a connection.
const (
	caller byte = iota
	listener
)

func (t Token) prove(side byte, g hello, nonce Token) proof {
	mac := hmac.New(sha256.New, t[:])
	_ = binary.Write(mac, binary.LittleEndian, g) // a hash takes all that it is given
	mac.Write(append(nonce[:], side))
	return proof(mac.Sum(nil))
}

var errWrongPeer = errors.New("the other end is not that rank of this job")

// initiate makes the caller's first two steps, and returns what to send in the third.
func (t Token) initiate(conn io.ReadWriter, g hello) (proof, error) {
	var a answer
	if err := binary.Write(conn, binary.LittleEndian, g); err != nil {
		return proof{}, err
	}
	if err := binary.Read(conn, binary.LittleEndian, &a); err != nil {
		return proof{}, err
	}
	if want := t.prove(listener, g, a.Nonce); !hmac.Equal(a.Proof[:], want[:]) {
		return proof{}, errWrongPeer
	}
	return t.prove(caller, g, a.Nonce), nil
}

// respond makes the listener's steps.
func (t Token) respond(conn io.ReadWriter, rank int) (g hello, err error) {
	if err := binary.Read(conn, binary.LittleEndian, &g); err != nil {
		return g, err
	}
	if int(g.To) != rank || g.Service >= services {
		return g, errWrongPeer
	}
	nonce := NewToken()
	if err := binary.Write(conn, binary.LittleEndian, answer{nonce, t.prove(listener, g, nonce)}); err != nil {
		return g, err
	}
	var got proof
	if _, err := io.ReadFull(conn, got[:]); err != nil {
		return g, err
	}
	if want := t.prove(caller, g, nonce); !hmac.Equal(got[:], want[:]) {
		return g, errWrongPeer
	}
	return g, nil
}
