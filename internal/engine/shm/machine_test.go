package shm

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/engine"
)

func system(coreCache, lastCache, sharers, nodes string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"index0/level": "1", "index0/size": "32K", "index0/shared_cpu_list": "0",
		"index2/level": "2", "index2/size": coreCache, "index2/shared_cpu_list": "0",
		"index3/level": "3", "index3/size": lastCache, "index3/shared_cpu_list": sharers,
	} {
		files["cpu/cpu0/cache/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	files["node/online"] = &fstest.MapFile{Data: []byte(nodes + "\n")}
	return files
}

func TestReadMachine(t *testing.T) {
	require.Equal(t, Machine{CoreCache: 512, LastCache: 32768, LastCacheCPUs: 16, MemoryNodes: 2},
		readMachine(system("512K", "32768K", "0-7,64-71", "0-1")))
	require.Zero(t, readMachine(fstest.MapFS{}))
}

// topology returns the sysfs of 16 CPUs with the given last caches and NUMA nodes.
func topology(caches, nodes []string) fstest.MapFS {
	files := fstest.MapFS{}
	write := func(name, text string) { files[name] = &fstest.MapFile{Data: []byte(text + "\n")} }
	for cpu := range int32(16) {
		dir := fmt.Sprintf("cpu/cpu%d/cache/", cpu)
		write(dir+"index0/level", "1")
		write(dir+"index0/shared_cpu_list", fmt.Sprint(cpu))
		for _, cpus := range caches {
			if parseList(cpus).containsAll([]int32{cpu}) {
				write(dir+"index3/level", "3")
				write(dir+"index3/shared_cpu_list", cpus)
			}
		}
	}
	for node, cpus := range nodes {
		write(fmt.Sprintf("node/node%d/cpulist", node), cpus)
	}
	return files
}

func TestReadDomain(t *testing.T) {
	halves, quarters := []string{"0-3,8-11", "4-7,12-15"}, []string{"0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15"}
	pinnings := [][]int32{{0}, {1, 9}, {2}, {0, 2}, {15}, {3, 4}}
	for name, c := range map[string]struct {
		system fstest.MapFS
		want   string // a letter for each domain, and ? for none
	}{
		"caches within nodes":   {topology(quarters, halves), "aabcd?"},
		"nodes within caches":   {topology(halves, quarters), "aabcd?"},
		"only nodes":            {topology(nil, halves), "aaaab?"},
		"only caches":           {topology(quarters, nil), "aab?c?"},
		"a node without CPUs":   {topology(nil, []string{"", "0-15"}), "aaaaaa"},
		"one domain":            {topology([]string{"0-15"}, []string{"0-15"}), "aaaaaa"},
		"hidden by a container": {fstest.MapFS{}, "??????"},
	} {
		letters, got := map[domain]rune{unknownDomain: '?'}, ""
		for _, cpus := range pinnings {
			d := readDomain(c.system, cpus)
			if letters[d] == 0 {
				letters[d] = 'a' + rune(len(letters)-1)
			}
			got += string(letters[d])
		}
		require.Equal(t, c.want, got, name)
	}
}

func TestParseList(t *testing.T) {
	require.Equal(t, list{{0, 3}, {8, 8}, {64, 71}}, parseList("0-3,8,64-71"))
	require.Empty(t, parseList(""))
}

func TestSingleCopyCanBeTurnedOff(t *testing.T) {
	for value, on := range map[string]bool{
		"": true, "1": true, "on": true, "unreadable": true,
		"0": false, "off": false, "no": false, "false": false, "OFF": false,
	} {
		t.Setenv("LOCKSTEP_SINGLE_COPY", value)
		limits := Tune(2, false, ThisMachine()).Limits(2)
		require.Equal(t, on, limits.SingleCopyFrom > 0, "value %q", value)
	}
}

// Whatever the kernel says, the sizes are usable.
func FuzzMachine(f *testing.F) {
	f.Add("1280K", "55296K", "0-1", "0", uint8(2), false)
	f.Add("0K", "-1", "9-1,,x", "", uint8(200), true)
	f.Fuzz(func(t *testing.T, coreCache, lastCache, sharers, nodes string, ranks uint8, oversubscribed bool) {
		files := system(coreCache, lastCache, sharers, nodes)
		if readDomain(files, []int32{0}) != unknownDomain {
			require.True(t, parseList(sharers).containsAll([]int32{0}))
		}
		tuning := Tune(max(int(ranks), 1), oversubscribed, readMachine(files))
		for _, size := range []int{tuning.Bulk, tuning.Chunk, tuning.Tile, tuning.OneRound} {
			require.Positive(t, size)
			require.Zero(t, size%engine.BlockAlign)
		}
	})
}
