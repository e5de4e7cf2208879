package proc

import (
	"os"
	"strconv"
	"strings"
)

// UnixListeners returns the names of the Unix sockets that listen in this network namespace, by
// inode. An abstract one starts with @.
func UnixListeners() (map[string]string, error) {
	const flags, inode, name = 3, 6, 7 // columns
	const accepting = "00010000"
	table, err := os.ReadFile("/proc/self/net/unix")
	names := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if row := strings.Fields(line); len(row) > name && row[flags] == accepting {
			names[row[inode]] = row[name]
		}
	}
	return names, err
}

// TCPListeners returns the ports of the TCP sockets that listen in this network namespace, by inode.
func TCPListeners() map[string]int {
	const address, state, inode = 1, 3, 9 // columns
	const listening = "0A"
	ports := map[string]int{}
	for _, file := range []string{"tcp", "tcp6"} {
		table, _ := os.ReadFile("/proc/self/net/" + file) // a kernel may lack IPv6
		for line := range strings.Lines(string(table)) {
			if row := strings.Fields(line); len(row) > inode && row[state] == listening {
				_, digits, _ := strings.Cut(row[address], ":")
				port, _ := strconv.ParseUint(digits, 16, 16) // the kernel wrote it
				ports[row[inode]] = int(port)
			}
		}
	}
	return ports
}
