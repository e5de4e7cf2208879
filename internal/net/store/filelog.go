package store

import (
	"bufio"
	"errors"
	"hash/crc32"
	"io"
	"strings"
)

// A log is logHeader and then records: a key, a value, and their checksum, encoded
// as on the wire. It ends before the first record that is not whole.
const logHeader = "lockstep store 1\n"

var errForeignFile = errors.New("the file holds something other than a rendezvous of this version; remove it, or choose another path")

// A fileLog is what has been read of a log.
type fileLog struct {
	values map[string][]byte
	end    int64
}

func sealed(key string, value []byte) (body message, checksum int64) {
	body = message{}.text(key).bytes(value)
	return body, int64(^crc32.ChecksumIEEE(body))
}

// record returns the bytes that add an entry at l.end.
func (l *fileLog) record(key string, value []byte) []byte {
	body, checksum := sealed(key, value)
	if l.end == 0 {
		body = append(message(logHeader), body...)
	}
	return body.number(checksum)
}

// read takes in the records of r, which starts at l.end.
func (l *fileLog) read(r io.Reader) error {
	d := decoder{r: bufio.NewReader(r)}
	if l.end == 0 {
		header := make([]byte, len(logHeader))
		var n int
		n, d.err = io.ReadFull(d.r, header)
		if !strings.HasPrefix(logHeader, string(header[:n])) {
			return errForeignFile
		}
		if d.err == nil {
			l.end = int64(n)
		}
	}
	for d.err == nil {
		key, value := d.key(), d.value()
		body, checksum := sealed(key, value)
		if d.number() != checksum || d.err != nil {
			break
		}
		l.values[key], l.end = value, l.end+int64(len(body))+8
	}
	if errors.Is(d.err, io.EOF) || errors.Is(d.err, io.ErrUnexpectedEOF) || errors.As(d.err, new(protocolError)) {
		return nil
	}
	return d.err
}
