package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// A testbed is the words that run scripts/testbed on one set of hosts, which are numbered from 0.
type testbed []string

func hostName(host int) string { return fmt.Sprint("node", 1+host) }

// on returns the words that run a command on a host. Without a testbed there is only this one.
func (t testbed) on(host int, command ...string) []string {
	if t == nil {
		return command
	}
	return slices.Concat(t, []string{"on", hostName(host)}, command)
}

// link sets a host's link "down" or "up".
func (t testbed) link(host int, state string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	words := slices.Concat(t, []string{"link", hostName(host), state})
	if out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", words, err, out)
	}
	return nil
}
