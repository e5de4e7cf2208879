package status

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"time"
)

const (
	// messageLimit leaves room for the survey of the largest job.
	messageLimit = 256 << 20
	// MaxWindow is the longest that ranks can be given to answer.
	MaxWindow = 10 * time.Minute
	// requestLimit is how long a rank waits for the request on a new connection.
	requestLimit = time.Minute
)

// A request is the first line on a connection. Surveys come back until the connection closes.
// The zero request asks for the receiver's own answer.
type request struct {
	First, End int  `json:",omitempty"` // the receiver is to ask these ranks, as a relay
	Whole      bool `json:",omitempty"` // it is to survey the job
	Window     time.Duration
}

// ask sends r on conn, passes each survey that comes back to heard, and closes conn.
func ask(ctx context.Context, conn net.Conn, r request, heard func(*Survey)) error {
	defer closeWith(ctx, conn)()
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return err
	}
	return readSurveys(conn, heard)
}

func readSurveys(r io.Reader, heard func(*Survey)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, messageLimit)
	for lines.Scan() {
		s := new(Survey)
		if json.Unmarshal(lines.Bytes(), s) != nil || !s.valid() {
			return errors.New("its answer cannot be read")
		}
		heard(s)
	}
	return lines.Err()
}

// readRequest reports false unless a sound request comes in time.
func readRequest(conn net.Conn) (r request, ok bool) {
	if conn.SetDeadline(time.Now().Add(requestLimit)) != nil || json.NewDecoder(io.LimitReader(conn, 1024)).Decode(&r) != nil {
		return r, false
	}
	return r, r.Window >= 0 && r.Window <= MaxWindow && conn.SetDeadline(time.Now().Add(r.Window+requestLimit)) == nil
}

// closeWith closes conn when ctx ends, or when the result is called.
func closeWith(ctx context.Context, conn net.Conn) func() {
	hangUp := func() { _ = conn.Close() } // all that matters has been read or written
	stop := context.AfterFunc(ctx, hangUp)
	return func() {
		stop()
		hangUp()
	}
}
