package launcher

import (
	"fmt"
	"runtime/debug"
	"syscall"

	"github.com/lockstep/lockstep/internal/proc/limits"
)

// CheckLimits returns an error if the kernel's limits leave no room for job's ranks,
// whatever program they run.
func CheckLimits(job Job) error {
	const tasksPerRank = 2 // itself, and our thread that waits for it
	if tasks := limits.Tasks(); tasksPerRank*job.Count > tasks.Free() {
		return fmt.Errorf("%d ranks need at least %d processes and threads, and %s is %d, with room for %d more; raise it, or start fewer ranks",
			job.Count, tasksPerRank*job.Count, tasks.Name, tasks.Max, tasks.Free())
	}
	files := limits.Files()
	if needed := files.Used + descriptors(job); needed > files.Max {
		return fmt.Errorf("the launcher needs at least %d open files for %d ranks, and may have %d; raise ulimit -n, or start fewer ranks",
			needed, job.Count, files.Max)
	}
	return nil
}

// descriptors returns how many Run holds while the ranks run.
func descriptors(job Job) int {
	const perRank = 1 + len(deathSignal{}) // package os holds one for each process
	s := &supervisor{Job: job, sinks: newSinks(job)}
	count := 1 + perRank*job.Count // the first is for the exit reports
	for rank := job.First; rank < job.First+job.Count; rank++ {
		for _, stream := range s.streams(rank) {
			switch r := s.route(rank, stream); {
			case r.console && r.path != "":
				count += 2
			case r.console:
				count++
			}
		}
	}
	return count
}

// allowThreads lifts Go's limit of 10,000 threads, if waiting for the ranks would come near it.
func allowThreads(ranks int) {
	const goDefault = 10000
	if ranks > goDefault/2 {
		debug.SetMaxThreads(goDefault + ranks)
	}
}

// tasksRemedy names the limit that has most likely refused a process or a thread.
func tasksRemedy() string {
	tasks := limits.Tasks()
	return fmt.Sprintf("%s allows %d processes and threads; raise it, or start fewer ranks", tasks.Name, tasks.Max)
}

// outOfTasks reports whether a limit on processes and threads may explain f. A Go program that
// gets no thread aborts, and a shell exits, so f itself does not tell.
func (s *supervisor) outOfTasks(f *RankError) bool {
	const threadsPerRank = 8 // of a Go program that has just started
	if f.Message != "" || f.Signal != 0 && f.Signal != syscall.SIGABRT {
		return false
	}
	if limits.RefusedTasks() > s.refusedTasks {
		return true
	}
	return s.freeTasks < threadsPerRank*s.Count
}
