package proc

import (
	"crypto/sha256"
	"fmt"
	"os"
)

// An ID is equal in processes that share what it stands for.
type ID [16]byte

// An Identity holds a process's IDs, and no pointers.
type Identity struct {
	Kernel  ID // they share CPUs
	Machine ID // the kernel and the host name: they are one node to the user
	Memory  ID // the machine, the user and process ids: they can open each other's segments
	Network ID // the kernel and its network stack: they share a loopback interface
}

// Identify returns this process's identity.
func Identify() Identity {
	// Where /proc is hidden, the host name has to tell machines apart.
	kernel := Hostname()
	if boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		kernel = string(boot)
	}
	pids, _ := os.Readlink("/proc/self/ns/pid")
	network, _ := os.Readlink("/proc/self/ns/net")
	return Identity{
		Kernel:  digest(kernel),
		Machine: digest(kernel, Hostname()),
		Memory:  digest(kernel, Hostname(), pids, fmt.Sprint(os.Geteuid())),
		Network: digest(kernel, network),
	}
}

func digest(parts ...string) ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return ID(sum[:len(ID{})])
}

// Hostname returns the host's name.
func Hostname() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown host"
	}
	return name
}
