package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/bench/results"
	"github.com/lockstep/lockstep/mpi"
)

// describe records and prints what runs where.
func (s *session) describe(ctx context.Context) error {
	host, _ := os.Hostname() // it is only a label
	places, err := dist.AllGatherObjects(ctx, s.world, results.Place{Host: host, CPUs: field("/proc/self/status", "Cpus_allowed_list"), Device: dist.Device()})
	if err != nil {
		return err
	}
	s.run = results.Run{
		Version: results.Version, Command: s.command, Started: time.Now().UTC().Format(time.RFC3339),
		API: s.api, Backend: s.world.Backend(), Library: library(s.world.Backend()), CPU: field("/proc/cpuinfo", "model name"),
		Memory: s.memory, Cold: s.cold, Nodes: dist.NumNodes(), Ranks: places,
	}
	var names []string
	for _, b := range s.benchmarks {
		names = append(names, b.name)
	}
	printf("# %s, %v", strings.Join(names, ","), &s.run)
	if s.run.Library != "" {
		printf("# library: %s", s.run.Library)
	}
	if s.api == mpiAPI {
		printf("# timing the MPI library's own calls, through package mpi")
	} else {
		printf("# timing package dist, and not an MPI library's calls; for those, add -api mpi")
	}
	if s.sizesPerRank {
		printf("# the sizes of -m are those of a rank's part, as in the column count; the column size has all parts")
	}
	if s.run.CPU != "" {
		printf("# processor: %s", s.run.CPU)
	}
	for rank, p := range places {
		printf("# rank %2d on %s, CPUs %s, device %s", rank, p.Host, p.CPUs, p.Device)
	}
	return nil
}

// library names the libraries that the job uses.
func library(backend string) string {
	var names []string
	if mpi.Initialized() {
		info, _ := mpi.Library() // it is only a label
		names = append(names, fmt.Sprintf("%s (%s)", info.Name, info.Path))
	}
	if backend != "shm" && backend != "mpi" { // asking loads them all
		for _, status := range dist.AvailableBackends() {
			if status.Name == backend && status.Err == nil {
				names = append(names, status.Detail)
			}
		}
	}
	return strings.Join(names, "; ")
}

// report records and prints a row. The columns up to #wrong are those of nccl-tests.
func (s *session) report(row results.Row) {
	if rows := s.run.Rows; len(rows) == 0 || rows[len(rows)-1].Benchmark != row.Benchmark {
		const columns = "# %10s %12s %8s %6s %5s %12s %8s %8s %7s %12s %12s"
		printf("#\n# %s", row.Benchmark)
		printf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "median", "p99")
		printf(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)")
	}
	s.run.Rows = append(s.run.Rows, row)
	var note string
	if row.Pieces > 1 {
		note = fmt.Sprintf("  # in %d pieces", row.Pieces)
	}
	printf("%12d %12d %8s %6s %5s %12.3f %8.2f %8.2f %7d %12.3f %12.3f%s",
		row.Size, row.Count, row.Type, row.Op, row.Root, row.Time, row.AlgBW, row.BusBW, row.Wrong, row.Median, row.P99, note)
}

// conclude prints the totals and saves the run, even one with wrong results.
func (s *session) conclude() error {
	if s.world.Rank() != 0 {
		return nil
	}
	wrong, bandwidth := 0, 0.0
	for _, row := range s.run.Rows {
		wrong, bandwidth = wrong+row.Wrong, bandwidth+row.BusBW/float64(len(s.run.Rows))
	}
	printf("#\n# wrong elements: %d\n# average bus bandwidth: %.2f GB/s", wrong, bandwidth)
	if s.world.Size() == 1 {
		printf("# a bus bandwidth is 0 where it counts the data between ranks, since with one rank no data crosses; add -np 2, or use a launcher")
	}
	err := errors.Join(save(s.jsonPath, s.run.JSON), save(s.csvPath, s.run.CSV))
	if wrong > 0 {
		err = errors.Join(fmt.Errorf("%d elements were wrong", wrong), err)
	}
	return err
}

func save(path string, encode func() ([]byte, error)) error {
	if path == "" {
		return nil
	}
	text, err := encode()
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}

// checkFiles finds out before the run whether it can be saved, and changes no file.
func (s *session) checkFiles() error {
	for _, path := range []string{s.jsonPath, s.csvPath} {
		if path == "" || s.world.Rank() != 0 {
			continue
		}
		_, before := os.Lstat(path)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err == nil {
			err = file.Close()
		}
		if err == nil && errors.Is(before, fs.ErrNotExist) {
			err = os.Remove(path)
		}
		if err != nil {
			return fmt.Errorf("the run could not be saved: %w; choose another file", err)
		}
	}
	return nil
}

func printf(format string, args ...any) { dist.PrintOnce(fmt.Sprintf(format, args...)) }
