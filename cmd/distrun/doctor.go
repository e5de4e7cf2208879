package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/ncclbind"
)

// A finding is one line of the doctor's report.
type finding struct {
	topic  string
	detail string
	err    error // what is wrong, with the remedy
	needed bool  // a job started from here would fail without it
}

// doctor prints its report and returns the exit code: 1 if a job could not run.
func doctor(args []string) int {
	if len(args) > 0 {
		fmt.Fprintln(os.Stderr, "distrun: doctor takes no arguments; to start a program of that name write ./doctor")
		return 2
	}
	report, code := render(examine())
	fmt.Print(report) // in one write, since every rank of a job may be doing this
	return code
}

func examine() []finding {
	place, placeErr := launched.Find()
	placeErr = cmp.Or(placeErr, launched.CheckAlone(place))
	chosen, settingsErr := settings.Read([]dist.Option(nil), settings.DefaultTimeout)
	findings := []finding{
		{topic: "host", detail: fmt.Sprintf("%s, %s/%s, %d CPUs", proc.Hostname(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())},
		{"launcher", describeLauncher(place), placeErr, true},
	}
	for _, warning := range place.Warnings {
		findings = append(findings, finding{topic: "launcher", err: errors.New(warning + "; unset them")})
	}
	findings = append(findings, finding{"settings", cmp.Or(env.Describe(os.Environ()), "the defaults"), settingsErr, true})
	for _, warning := range env.Warnings(os.Environ()) {
		findings = append(findings, finding{topic: "settings", err: errors.New(warning)})
	}
	findings = append(findings, examineLoopback(), examineGPUs())

	var usable []string
	backends := dist.AvailableBackends()
	for _, b := range backends {
		f := finding{b.Name, b.Detail, b.Err, b.Name == chosen.Backend}
		switch b.Name {
		case "shm":
			f.topic, f.needed = "shared memory", true
		case "mpi":
			f.topic = "MPI"
			if f.needed && f.err == nil && !place.PMI && place.Size > 1 {
				f.err = errors.New("backend mpi cannot join the ranks of this launcher; use mpirun, srun with --mpi=pmix or pmi2, or another backend")
			}
			f.needed = f.needed || place.PMI && place.Launcher != cluster.Slurm || env.MPILibrary.Get() != ""
		case "nccl":
			f = examineNCCL(f.needed, b)
		case "ucc":
			f.topic = "UCC"
		case "gloo":
			f.topic = "Gloo"
		}
		findings = append(findings, f)
		if b.Err == nil {
			usable = append(usable, b.Name)
		}
	}
	findings = append(findings, finding{topic: "backends", detail: strings.Join(usable, ", ")})
	if settingsErr != nil { // no job would start
		return findings
	}
	return append(findings, examineSeveralHosts(chosen, backends)...)
}

func describeLauncher(p cluster.Placement) string {
	if p.Launcher == cluster.None {
		found := []string{"distrun"}
		for _, name := range []string{"mpirun", "srun", "torchrun"} {
			if path, err := exec.LookPath(name); err == nil {
				found = append(found, path)
			}
		}
		return "none started this process; at hand: " + strings.Join(found, ", ")
	}
	text := fmt.Sprintf("%s: rank %d", p.Launcher, p.Rank)
	if p.Launcher == cluster.Torchrun {
		text = "distrun or " + text
	}
	if p.Size > 0 {
		text += fmt.Sprint(" of ", p.Size)
	}
	if p.LocalRank >= 0 {
		text += fmt.Sprint(", local rank ", p.LocalRank)
	}
	if p.MasterAddr != "" && p.MasterPort > 0 {
		text += fmt.Sprintf(", master %s port %d", p.MasterAddr, p.MasterPort)
	}
	return text
}

func examineLoopback() finding {
	f := finding{topic: "rendezvous", detail: "127.0.0.1 has a free port", needed: true}
	server, err := store.Listen("127.0.0.1:0", "")
	if err == nil {
		err = server.Close()
	}
	f.err = err
	if _, fromSystem := errors.AsType[*net.OpError](err); fromSystem && !errors.Is(err, os.ErrPermission) {
		f.err = fmt.Errorf("%w; bring the loopback interface up: ip link set lo up", err)
	}
	return f
}

func examineGPUs() finding {
	count, err := ncclbind.DeviceCount()
	if err != nil {
		return finding{topic: "GPUs", err: err}
	}
	var names []string
	for i := range count {
		info, err := ncclbind.DescribeDevice(i)
		if err != nil {
			return finding{topic: "GPUs", err: fmt.Errorf("GPU %d: %w; see whether nvidia-smi runs", i, err)}
		}
		names = append(names, info.Name)
	}
	detail := fmt.Sprintf("%d: %s", count, strings.Join(slices.Compact(names), ", "))
	if version, err := ncclbind.DriverVersion(); err == nil {
		detail += fmt.Sprintf("; driver for CUDA %d.%d", version/1000, version%1000/10)
	}
	return finding{topic: "GPUs", detail: detail}
}

// examineNCCL tells the library from the backend, which also needs a GPU.
func examineNCCL(needed bool, b dist.BackendStatus) finding {
	version, err := ncclbind.Version()
	f := finding{"NCCL", fmt.Sprintf("version %d.%d.%d", version/10000, version/100%100, version%100), err, needed}
	if err == nil && b.Err != nil {
		if needed {
			f.err = fmt.Errorf("%s is there, but: %w", f.detail, b.Err)
		}
		f.detail += ", with no GPU to use"
	}
	return f
}

func render(findings []finding) (report string, code int) {
	var b strings.Builder
	for _, f := range findings {
		state, text := "ok", f.detail
		if f.err != nil {
			state, text = "note", strings.TrimPrefix(f.err.Error(), "ncclbind: ")
			if f.needed {
				state, code = "FAIL", 1
			}
		}
		head := fmt.Sprintf("%-4s  %-13s  ", state, f.topic)
		fmt.Fprintf(&b, "%s%s\n", head, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", len(head))))
	}
	return b.String(), code
}
