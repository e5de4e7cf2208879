// Package env lists the LOCKSTEP_* variables, and is the only place that reads them.
package env

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
)

// A Variable is the name of one of our environment variables.
type Variable string

const (
	prefix     = "LOCKSTEP_"
	testPrefix = prefix + "TEST_" // only tests read these
)

// documented are the variables that users set.
var documented []Variable

func define(name string) Variable {
	documented = append(documented, Variable(name))
	return Variable(name)
}

// The variables that users set.
var (
	Backend       = define("LOCKSTEP_BACKEND")
	CUDALibrary   = define("LOCKSTEP_CUDA_LIBRARY")
	HostTimeout   = define("LOCKSTEP_HOST_TIMEOUT")
	InitMethod    = define("LOCKSTEP_INIT_METHOD")
	InitTimeout   = define("LOCKSTEP_INIT_TIMEOUT")
	MPICheck      = define("LOCKSTEP_MPI_CHECK")
	MPIIrecvGuard = define("LOCKSTEP_MPI_IRECV_GUARD")
	MPILibrary    = define("LOCKSTEP_MPI_LIBRARY")
	NCCLLibrary   = define("LOCKSTEP_NCCL_LIBRARY")
	Ports         = define("LOCKSTEP_PORTS")
	Shm           = define("LOCKSTEP_SHM")
	SingleCopy    = define("LOCKSTEP_SINGLE_COPY")
	SocketIfname  = define("LOCKSTEP_SOCKET_IFNAME")
	StoreListen   = define("LOCKSTEP_STORE_LISTEN")
	StoreToken    = define("LOCKSTEP_STORE_TOKEN")
	Timeout       = define("LOCKSTEP_TIMEOUT")
	Trace         = define("LOCKSTEP_TRACE")
	UCCLibrary    = define("LOCKSTEP_UCC_LIBRARY")
)

// The variables that one of our processes sets for another.
const (
	Disttest   Variable = "LOCKSTEP_DISTTEST"
	ExitReport Variable = "LOCKSTEP_EPITAPH" // the name that installed copies of distrun set
	Exported   Variable = "LOCKSTEP_EXPORTED"
	Held       Variable = "LOCKSTEP_HELD"
	Membership Variable = "LOCKSTEP_MEMBERSHIP"
	Spawn      Variable = "LOCKSTEP_SPAWN"
)

// Get returns the variable's value in this process, or "" if it has none.
func (v Variable) Get() string { return Trim(os.Getenv(string(v))) }

// In returns the variable's value in a list like that of os.Environ. The last entry counts.
func (v Variable) In(environ []string) string {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, v.Entry("")); ok {
			return Trim(value)
		}
	}
	return ""
}

// Entry returns "NAME=value".
func (v Variable) Entry(value string) string { return string(v) + "=" + value }

// Trim removes the quotes, spaces and carriage returns that files of variables leave behind.
func Trim(value string) string { return strings.Trim(value, " \t\r\n\"'") }

// ParseBool reads a switch.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true", "on", "yes":
		return true, nil
	case "0", "false", "off", "no":
		return false, nil
	}
	return false, errors.New("use 1 or 0")
}

// Off reports whether a switch is turned off. A value that cannot be read leaves it on.
func (v Variable) Off() bool {
	on, err := ParseBool(v.Get())
	return err == nil && !on
}

// On reports whether a switch is turned on. A value that cannot be read leaves it off.
func (v Variable) On() bool {
	on, err := ParseBool(v.Get())
	return err == nil && on
}

// ParseDuration reads a duration as Go writes it, or a number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(seconds) < 1e9 {
		return time.Duration(seconds * float64(time.Second)), nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("that is no duration; write it as 90s, 10m or 2h")
	}
	return d, nil
}

// ParsePorts reads a range of ports, which includes both ends, or a single port.
func ParsePorts(text string) (low, high int, err error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	lo, loErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	hi, hiErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	if loErr != nil || hiErr != nil || lo == 0 || lo > hi {
		return 0, 0, errors.New("that is no range of ports; write it as lo-hi, such as 20000-20099, or as one port, from 1 to 65535")
	}
	return int(lo), int(hi), nil
}

// Warnings describes the entries of environ that have no effect: unknown names, and
// values that cannot be read and are not an error of Init.
func Warnings(environ []string) (warnings []string) {
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		v := Variable(name)
		known := slices.Contains(documented, v) || v == Disttest || v == ExitReport || v == Exported || v == Held || v == Membership || v == Spawn
		if known || !strings.HasPrefix(strings.ToUpper(name), prefix) || strings.HasPrefix(name, testPrefix) {
			continue
		}
		distance := func(to Variable) int { return levenshtein.ComputeDistance(strings.ToUpper(name), string(to)) }
		nearest := slices.MinFunc(documented, func(a, b Variable) int { return distance(a) - distance(b) })
		warnings = append(warnings, fmt.Sprintf("%s is not a variable of Lockstep, and has no effect; the nearest is %s", name, nearest))
	}
	for _, v := range []Variable{MPICheck, MPIIrecvGuard, SingleCopy} {
		value := v.In(environ)
		if _, err := ParseBool(value); value != "" && err != nil {
			warnings = append(warnings, fmt.Sprintf("%s is ignored; %v", v.Entry(value), err))
		}
	}
	return warnings
}

// Warn logs this process's Warnings, the first time that it is called.
var Warn = sync.OnceFunc(func() {
	for _, warning := range Warnings(os.Environ()) {
		slog.Warn("lockstep: " + warning)
	}
})
