package cluster

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxHosts    = 1 << 20
	maxRange    = 1 << 16 // Slurm's own limit
	maxHostName = 255     // DNS's limit; with maxHosts it bounds the result's size
)

// ExpandHostlist returns the hosts in a Slurm host list such as "gpu[08-10],fat", as
// "scontrol show hostnames" does: in order, with duplicates, each number as wide as
// its range's low bound, and the leftmost bracket changing slowest.
//
// It refuses a list of more than 2²⁰ hosts, or a range of more than 65,536, before
// expanding any.
func ExpandHostlist(expr string) ([]string, error) {
	patterns, count, err := parseHostlist(expr)
	if err != nil {
		return nil, fmt.Errorf("cluster: %w", err)
	}
	hosts := make([]string, 0, count)
	for _, p := range patterns {
		p.expand(func(host string) bool {
			hosts = append(hosts, host)
			return true
		})
	}
	return hosts, nil
}

// A pattern is one entry of a list. Each of its parts is a text and then, except
// in the last, a bracket.
type pattern []part

type part struct {
	text  string
	spans []span
}

type span struct {
	low, high uint64
	width     int
}

var errTooMany = fmt.Errorf("it has more than %d hosts", maxHosts)

// parseHostlist returns at least one pattern, and the number of hosts in all.
func parseHostlist(expr string) (patterns []pattern, count int, err error) {
	rest := strings.TrimLeftFunc(expr, isSeparator)
	if rest == "" {
		err = errors.New("it names no host")
	}
	for rest != "" && err == nil {
		var p pattern
		var hosts int
		p, hosts, rest, err = parsePattern(rest)
		patterns, rest = append(patterns, p), strings.TrimLeftFunc(rest, isSeparator)
		count += hosts
		if count > maxHosts {
			err = errTooMany
		}
	}
	if err != nil {
		return nil, 0, fmt.Errorf("bad host list %.100q: %w", expr, err)
	}
	return patterns, count, nil
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// parsePattern reads the pattern at the start of s.
func parsePattern(s string) (p pattern, count int, rest string, err error) {
	count, longest := 1, 0
	for {
		end := strings.IndexFunc(s, func(r rune) bool { return !inHostName(r) && r != ':' })
		if end < 0 {
			end = len(s)
		}
		text, rest := s[:end], s[end:]
		longest += len(text)
		if longest > maxHostName {
			return nil, 0, "", fmt.Errorf("a name is longer than %d bytes", maxHostName)
		}
		switch next, _ := utf8.DecodeRuneInString(rest); {
		case rest == "" || isSeparator(next):
			return append(p, part{text: text}), count, rest, nil
		case next != '[':
			return nil, 0, "", fmt.Errorf("it has a stray %q", next)
		}
		bracket, after, closed := strings.Cut(rest[1:], "]")
		if !closed {
			return nil, 0, "", errors.New("a [ has no ]")
		}
		var spans []span
		numbers, digits := 0, 0
		for item := range strings.SplitSeq(bracket, ",") {
			sp, err := parseSpan(item)
			if err != nil {
				return nil, 0, "", err
			}
			numbers += int(sp.high-sp.low) + 1
			if numbers*count > maxHosts {
				return nil, 0, "", errTooMany
			}
			spans, digits = append(spans, sp), max(digits, sp.width, len(strconv.FormatUint(sp.high, 10)))
		}
		p, count, longest, s = append(p, part{text, spans}), count*numbers, longest+digits, after
	}
}

func parseSpan(item string) (span, error) {
	first, last, isRange := strings.Cut(item, "-")
	if !isRange {
		last = first
	}
	low, err1 := strconv.ParseUint(first, 10, 63)
	high, err2 := strconv.ParseUint(last, 10, 63)
	switch {
	case err1 != nil || err2 != nil:
		return span{}, fmt.Errorf("%.40q is neither a number nor a range such as 01-16", item)
	case low > high:
		return span{}, fmt.Errorf("range %d-%d runs backwards", low, high)
	case high-low >= maxRange:
		return span{}, fmt.Errorf("range %d-%d has more than %d hosts", low, high, maxRange)
	}
	return span{low, high, len(first)}, nil
}

// expand yields the pattern's hosts until yield returns false.
func (p pattern) expand(yield func(host string) bool) { p.complete(nil, yield) }

func (p pattern) complete(name []byte, yield func(string) bool) bool {
	name = append(name, p[0].text...)
	if len(p) == 1 {
		return yield(string(name))
	}
	for _, sp := range p[0].spans {
		for n := sp.low; n <= sp.high; n++ {
			if !p[1:].complete(fmt.Appendf(name, "%0*d", sp.width, n), yield) {
				return false
			}
		}
	}
	return true
}
