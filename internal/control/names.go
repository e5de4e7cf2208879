package control

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxListed bounds the items of a list in a message, whatever the job's size.
const maxListed = 24

// List joins items with commas, and cuts a long list short.
func List(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

// ListRanks writes ranks in their order, with runs as ranges: "0-2, 7, 5".
func ListRanks(ranks []int) string {
	var items []string
	for len(ranks) > 0 {
		run := 1
		for run < len(ranks) && ranks[run] == ranks[0]+run {
			run++
		}
		if run < 3 {
			items, ranks = append(items, strconv.Itoa(ranks[0])), ranks[1:]
			continue
		}
		items, ranks = append(items, fmt.Sprintf("%d-%d", ranks[0], ranks[run-1])), ranks[run:]
	}
	return List(items)
}

// NameRanks writes a set of ranks as "rank 3" or "ranks 0-2, 7".
func NameRanks(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "an unknown rank"
	case 1:
		return fmt.Sprint("rank ", ranks[0])
	}
	return "ranks " + ListRanks(slices.Sorted(slices.Values(ranks)))
}

// world turns members into world ranks, in rising order.
func (c *Config) world(members ...int) []int {
	ranks := make([]int, len(members))
	for i, member := range members {
		ranks[i] = c.Ranks[member]
	}
	slices.Sort(ranks)
	return ranks
}

// locate names world ranks with their hosts: "ranks 3, 7 (node2)".
func (c *Config) locate(ranks []int) string {
	if c.Hosts == nil {
		return NameRanks(ranks)
	}
	hosts := make([]string, len(ranks))
	for i, rank := range ranks {
		hosts[i] = c.Hosts[rank]
	}
	slices.Sort(hosts)
	return fmt.Sprintf("%s (%s)", NameRanks(ranks), List(slices.Compact(hosts)))
}

func (c *Config) host(member int) string { return c.Hosts[c.Ranks[member]] }
