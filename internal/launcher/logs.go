package launcher

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/proc"
)

// The indexes of a rank's two outputs.
const stdout, stderr = 0, 1

var streamNames = [2]string{"stdout", "stderr"}

// Streams selects outputs, by local rank or for AllRanks. As in torchrun, 1 is standard
// output, 2 standard error and 3 both.
type Streams map[int]int

// AllRanks is the key of Streams that stands for every rank.
const AllRanks = -1

func (s Streams) has(local, stream int) bool { return (s[local]|s[AllRanks])&(1<<stream) != 0 }

// Logs routes the ranks' output as torchrun's flags of the same names do.
type Logs struct {
	Redirects Streams     // go to a file
	Tee       Streams     // go to a file and to the console
	Shown     []int       // the local ranks that the console shows; nil for all
	Prefix    string      // starts each line of Tee on the console; it may hold macros
	Duplicate [2][]string // the lines of Tee that hold one of these also go to one file for all ranks
}

// NeedsFiles reports whether any output goes to a file.
func (l *Logs) NeedsFiles() bool {
	for _, streams := range []Streams{l.Redirects, l.Tee} {
		for _, selected := range streams {
			if selected != 0 {
				return true
			}
		}
	}
	return false
}

// LogPath returns the file in dir that takes a rank's output, in a Job without Logs.
func LogPath(dir string, rank int) string {
	return filepath.Join(dir, fmt.Sprintf("rank-%d.log", rank))
}

// A route is where one output of one rank goes.
type route struct {
	console bool
	tag     string
	path    string // of its file, if it has one
}

func (s *supervisor) route(rank, stream int) route {
	r := route{console: true}
	if s.Tag {
		r.tag = fmt.Sprintf("[%d] ", rank)
	}
	if s.Logs == nil && s.LogDir != "" {
		return route{path: LogPath(s.LogDir, rank)}
	}
	if s.Logs == nil {
		return r
	}
	local := rank - s.First
	tee := s.Logs.Tee.has(local, stream)
	if s.LogDir != "" && (tee || s.Logs.Redirects.has(local, stream)) {
		r.path = filepath.Join(s.LogDir, strconv.Itoa(local), streamNames[stream]+".log")
		r.console = tee
	}
	if tee && !s.Tag {
		r.tag = s.teePrefix(rank)
	}
	if s.Logs.Shown != nil && !slices.Contains(s.Logs.Shown, local) {
		r.console = false
	}
	return r
}

func (s *supervisor) teePrefix(rank int) string {
	template := s.Logs.Prefix
	if template == "" {
		template = "[${role_name}${local_rank}]:"
	}
	var pairs []string
	for name, value := range map[string]string{
		"role_name": s.Role, "rank": strconv.Itoa(rank), "local_rank": strconv.Itoa(rank - s.First), "hostname": proc.Hostname(),
	} {
		pairs = append(pairs, "${"+name+"}", value, "$"+name, value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// connectOutput returns the files that the rank writes to: standard output first,
// and standard error last.
func (s *supervisor) connectOutput(p *process) (files []*os.File, err error) {
	for _, stream := range s.streams(p.rank) {
		var file *os.File
		switch r := s.route(p.rank, stream); {
		case r.console:
			file, err = s.startRelay(p, stream, r)
		case r.path != "":
			file, err = s.openLog(r.path)
		default:
			file, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		}
		if err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, nil
}

// streams returns the outputs of a rank that need a file of their own. Two that lead to
// the same place share one, which keeps their lines in order.
func (s *supervisor) streams(rank int) []int {
	out := s.route(rank, stdout)
	if out == s.route(rank, stderr) && (!out.console || len(s.sinks) == 1) {
		return []int{stdout}
	}
	return []int{stdout, stderr}
}

func (s *supervisor) openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !s.AppendLogs {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o666)
}

// startRelay returns the end of a pipe for the rank to write to.
func (s *supervisor) startRelay(p *process, stream int, to route) (file *os.File, err error) {
	r := &relay{to: s.sinks[min(stream, len(s.sinks)-1)], tag: to.tag}
	if to.path != "" {
		if r.log, err = s.openSink(to.path); err != nil {
			return nil, err
		}
		r.wanted = s.Logs.Duplicate[stream]
	}
	if r.wanted != nil && s.duplicates[stream] == nil {
		if s.duplicates[stream], err = s.openSink(filepath.Join(s.LogDir, "filtered_"+streamNames[stream]+".log")); err != nil {
			return nil, err
		}
	}
	r.duplicates = s.duplicates[stream]
	if r.from, file, err = os.Pipe(); err != nil {
		return nil, err
	}
	p.relays = append(p.relays, r)
	s.relaying.Go(r.run)
	return file, nil
}

// openSink returns a sink for a log file, which finish closes.
func (s *supervisor) openSink(path string) (*sink, error) {
	file, err := s.openLog(path)
	if err != nil {
		return nil, err
	}
	to := &sink{mu: new(sync.Mutex), w: file}
	s.logSinks = append(s.logSinks, to)
	return to, nil
}

// duplicate copies the lines of text that hold a wanted string.
func (r *relay) duplicate(text []byte) {
	if r.wanted == nil {
		return
	}
	for line := range bytes.Lines(text) {
		if slices.ContainsFunc(r.wanted, func(part string) bool { return bytes.Contains(line, []byte(part)) }) {
			r.duplicates.write(r, line)
		}
	}
}
