package cluster

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// variables is an environment that is being read. It keeps the first fault, so
// that its readers need not check each value.
type variables struct {
	values map[string]string
	err    error
}

func parse(environ []string) *variables {
	env := &variables{values: make(map[string]string, len(environ))}
	for _, entry := range environ {
		key, value, _ := strings.Cut(entry, "=")
		if _, seen := env.values[key]; !seen { // the first wins, as in os.Getenv
			// Docker's env files keep quotes, and those written on Windows a carriage return.
			env.values[key] = strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) || r == '"' || r == '\'' })
		}
	}
	return env
}

func (env *variables) failf(format string, a ...any) {
	if env.err == nil {
		env.err = fmt.Errorf(format, a...)
	}
}

// split sorts keys into those that have a value and those that have none.
func (env *variables) split(keys ...string) (set, missing []string) {
	for _, key := range keys {
		if env.values[key] == "" {
			missing = append(missing, key)
		} else {
			set = append(set, key)
		}
	}
	return set, missing
}

func (env *variables) has(keys ...string) bool {
	_, missing := env.split(keys...)
	return missing == nil
}

func (env *variables) same(a, b string) bool { return env.values[a] == env.values[b] }

// either returns key, unless only its stand-in is set.
func (env *variables) either(key, standIn string) string {
	if !env.has(key) && env.has(standIn) {
		return standIn
	}
	return key
}

// need fails unless all keys are set.
func (env *variables) need(launcher Launcher, keys ...string) {
	if _, missing := env.split(keys...); missing != nil {
		env.failf("started by %s, but without %s; pass all of the launcher's variables on to the program",
			launcher, strings.Join(missing, ", "))
	}
}

// show returns the keys with their values.
func (env *variables) show(keys ...string) string {
	pairs := make([]string, len(keys))
	for i, key := range keys {
		pairs[i] = key + "=" + env.values[key]
	}
	return strings.Join(pairs, " ")
}

// number returns unknown for a variable that is not set.
func (env *variables) number(key string, least, most int) int {
	if !env.has(key) {
		return unknown
	}
	n, err := strconv.Atoi(env.values[key])
	if err != nil || n < least || n > most {
		env.failf("%s=%q is not a whole number from %d to %d; correct or unset it", key, env.values[key], least, most)
		return unknown
	}
	return n
}

// position reads an index and the count that it must be below.
func (env *variables) position(indexKey, countKey string) (index, count int) {
	index, count = env.number(indexKey, 0, math.MaxInt32-1), env.number(countKey, 1, math.MaxInt32)
	if count != unknown && index >= count {
		env.failf("%s=%d is not below %s=%d; correct or unset them", indexKey, index, countKey, count)
	}
	return index, count
}

// host reads a host name or an address.
func (env *variables) host(key string) string {
	host := env.values[key]
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")); err == nil {
		return addr.String()
	}
	if strings.ContainsFunc(host, func(r rune) bool { return !inHostName(r) }) {
		env.failf("%s=%q is not a host name or an address; give one host, with no scheme and no port", key, host)
	}
	return host
}

func inHostName(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '.' || r == '_'
}
