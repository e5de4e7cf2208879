package status

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

const (
	// maxStacks is how many different stacks a rank reports, and maxFrames how much of each.
	maxStacks = 32
	maxFrames = 8
)

// A Goroutine stands for all of a rank's goroutines that are at one place in the program.
type Goroutine struct {
	Count int  `json:"count"`
	Main  bool `json:"main,omitempty"`
	// In is what the first frame has called or is blocked on. It is empty if that frame itself runs.
	In string `json:"in,omitempty"`
	// Frames leaves out the standard library and Lockstep. The innermost is first.
	Frames []Frame `json:"frames"`
}

// A Frame is a place in the program.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

// site has the form of a Call's Site.
func (f Frame) site() string { return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line) }

// goroutines returns where this process's goroutines are, the main one first. It leaves out
// those that run none of the program's code. A profile, unlike a dump of the stacks, does not
// keep the program stopped while they are read.
func goroutines() []Goroutine {
	var records []runtime.StackRecord
	n, complete := runtime.NumGoroutine(), false
	for !complete {
		records = make([]runtime.StackRecord, n+n/8+16)
		n, complete = runtime.GoroutineProfile(records)
	}
	counts := map[runtime.StackRecord]int{}
	for _, r := range records[:n] {
		counts[r]++
	}
	places, isProgram := map[string]Goroutine{}, programFilter()
	for r, count := range counts {
		if g := describe(r.Stack(), isProgram); g.Frames != nil {
			key := keyOf(g)
			g.Count = places[key].Count + count
			places[key] = g
		}
	}
	var all []Goroutine
	for _, g := range places {
		all = append(all, g)
	}
	slices.SortFunc(all, func(a, b Goroutine) int {
		return cmp.Or(trueFirst(a.Main, b.Main), a.Count-b.Count, strings.Compare(keyOf(a), keyOf(b)))
	})
	return all[:min(len(all), maxStacks)]
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func describe(stack []uintptr, isProgram func(runtime.Frame) bool) (g Goroutine) {
	callee := ""
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		g.Main = g.Main || f.Function == "runtime.main"
		switch {
		case !isProgram(f):
			callee = f.Function
		case g.Frames == nil:
			g.In = nameCallee(callee)
			fallthrough
		case len(g.Frames) < maxFrames:
			g.Frames = append(g.Frames, Frame{f.Function, f.File, f.Line})
		}
	}
	return g
}

// nameCallee returns what a programmer would call a function that the program has entered.
func nameCallee(function string) string {
	name, ofRuntime := strings.CutPrefix(function, "runtime.")
	switch {
	case !ofRuntime:
		return function[strings.LastIndexByte(function, '/')+1:]
	case strings.HasPrefix(name, "chanrecv"):
		return "a channel receive"
	case strings.HasPrefix(name, "chansend"):
		return "a channel send"
	case name == "selectgo", name == "block":
		return "a select"
	case name == "cgocall":
		return "C code"
	}
	return "" // it was preempted, or allocates
}

var lockstep = strings.TrimSuffix(reflect.TypeFor[Frame]().PkgPath(), "internal/control/status")

// programFilter returns a function that tells the program and its dependencies from the
// standard library and Lockstep's.
func programFilter() func(runtime.Frame) bool {
	// Outside the standard library, a path without a dot in its first element is a local module's.
	local := []string{"main", "command-line-arguments"}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			local = append(local, module.Path)
		}
	}
	return func(f runtime.Frame) bool {
		generated := strings.HasSuffix(f.File, "_testmain.go") || strings.HasSuffix(f.File, "_cgo_gotypes.go")
		// Lockstep's own goroutines block in x/sys.
		if f.File == "" || generated || strings.HasPrefix(f.Function, "golang.org/x/sys/") {
			return false
		}
		if name, ours := strings.CutPrefix(f.Function, lockstep); ours {
			return strings.HasSuffix(f.File, "_test.go") || strings.HasPrefix(name, "examples/")
		}
		// The package's path ends at the first dot after its last slash.
		slash := strings.LastIndexByte(f.Function, '/') + 1
		last, _, _ := strings.Cut(f.Function[slash:], ".")
		pkg := strings.TrimSuffix(f.Function[:slash]+last, "_test")
		first, _, _ := strings.Cut(pkg, "/")
		return strings.Contains(first, ".") ||
			slices.ContainsFunc(local, func(module string) bool { return pkg == module || strings.HasPrefix(pkg, module+"/") })
	}
}
