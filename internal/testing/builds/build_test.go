package builds

import (
	"os/exec"
	"testing"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A build is a way to compile a program.
type build struct {
	name   string
	env    map[string]string
	flags  []string
	reason string // in the error of whatever needs a C library
}

var (
	noCgo  = build{"CGO_ENABLED=0", map[string]string{"CGO_ENABLED": "0"}, nil, "built without cgo, so it cannot load C libraries; rebuild it with CGO_ENABLED=1"}
	static = build{"static", map[string]string{"CGO_ENABLED": "1"}, []string{"-ldflags=-extldflags -static"}, "linked statically, so it cannot load C libraries; rebuild it without"}
	arm64  = build{name: "arm64", env: map[string]string{"CGO_ENABLED": "0", "GOARCH": "arm64"}}
)

// use makes the go command follow b for the rest of the test, with the flags that it returns.
func (b build) use(t *testing.T) (flags []string) {
	for name, value := range b.env {
		t.Setenv(name, value)
	}
	return append([]string{"-race=false"}, b.flags...)
}

func (b build) program(t *testing.T, pkg string) string {
	return testjob.Build(t, pkg, b.use(t)...)
}

func (b build) suite(t *testing.T) string {
	return testjob.BuildTests(t, "../conformance", b.use(t)...)
}

func eachBuild(t *testing.T, body func(t *testing.T, b build)) {
	for _, b := range []build{noCgo, static} {
		t.Run(b.name, func(t *testing.T) { body(t, b) })
	}
}

func need(t *testing.T, program, debianPackage string) {
	if _, err := exec.LookPath(program); err != nil {
		testjob.Unavailable(t, program+" is not installed: apt install "+debianPackage)
	}
}
