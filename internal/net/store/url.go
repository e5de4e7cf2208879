package store

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// A location is a parsed URL. It has a host, a path, or neither for env://.
type location struct {
	host string
	port uint16
	path string
}

func (l location) address() string { return net.JoinHostPort(l.host, strconv.Itoa(int(l.port))) }

// CheckURL reports why url is none of env://, tcp://host:port and file:///path.
func CheckURL(url string) error {
	_, err := parseURL(url)
	return err
}

// parseURL takes a path as it stands, with no escapes.
func parseURL(url string) (l location, err error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(url), "://")
	scheme = strings.ToLower(scheme)
	switch {
	case strings.Contains(rest, "?"):
		err = errors.New("it takes no query; give the rank and the world size with WithRank")
	case found && scheme == "env" && rest == "":
	case found && scheme == "tcp":
		l, err = parseAddress(strings.TrimSuffix(rest, "/"))
	case found && scheme == "file":
		l.path = rest
		if !strings.HasPrefix(rest, "/") || strings.HasSuffix(rest, "/") || strings.ContainsRune(rest, 0) {
			err = errors.New("it needs the absolute path of a file, as in file:///shared/job")
		}
	default:
		err = errors.New("use env://, tcp://host:port or file:///path")
	}
	if err != nil {
		return location{}, fmt.Errorf("bad init method %q: %w", url, err)
	}
	return l, nil
}

func parseAddress(address string) (location, error) {
	host, digits, err := net.SplitHostPort(address)
	_, notIP := netip.ParseAddr(host)
	if err != nil || host == "" || notIP != nil && strings.ContainsAny(host, ":/@#% \t\r\n\"'") {
		return location{}, errors.New("it needs a host and a port, as in tcp://node1:29500 or tcp://[::1]:29500")
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return location{}, fmt.Errorf("port %q is not a number from 1 to 65535", digits)
	}
	return location{host: host, port: uint16(port)}, nil
}
