package shm

import (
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
		tuning := Tune(max(int(ranks), 1), oversubscribed, readMachine(system(coreCache, lastCache, sharers, nodes)))
		for _, size := range []int{tuning.Bulk, tuning.Chunk, tuning.Tile, tuning.Direct} {
			require.Positive(t, size)
			require.Zero(t, size%engine.BlockAlign)
		}
	})
}
