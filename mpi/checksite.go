package mpi

import (
	"path/filepath"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// ownPrefix starts the names of this package's functions.
var ownPrefix = reflect.TypeFor[Comm]().PkgPath() + "."

type callStack [16]uintptr

// sites holds the line of each stack that locate has seen, whose lookup takes microseconds.
var sites = struct {
	mu    sync.Mutex
	lines map[callStack]string
}{lines: map[callStack]string{}}

// locate finds the line that called into this package. Unwinding is slow, so it first tries a few frames.
func (c *checkedCall) locate() {
	var stack callStack
	for _, depth := range [...]int{4, len(stack)} {
		if c.site != "" {
			return
		}
		runtime.Callers(2, stack[:depth])
		c.site = cachedSite(stack)
	}
}

func cachedSite(stack callStack) string {
	sites.mu.Lock()
	defer sites.mu.Unlock()
	site, known := sites.lines[stack]
	if !known {
		site = siteOf(stack)
		sites.lines[stack] = site
	}
	return site
}

// siteOf returns "" if all the frames are this package's.
func siteOf(stack callStack) string {
	frames := runtime.CallersFrames(stack[:])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.Function != "" && !strings.HasPrefix(frame.Function, ownPrefix) {
			return filepath.Base(frame.File) + ":" + strconv.Itoa(frame.Line)
		}
	}
	return ""
}
