package gpu

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// setDefaults sets the variables that the user has not, and returns their names.
func setDefaults(verbose bool, nic string) (set []string) {
	// One socket seldom fills a fast link.
	defaults := [][2]string{{"NCCL_NSOCKS_PERTHREAD", "2"}, {"NCCL_SOCKET_NTHREADS", "8"}}
	if verbose {
		defaults = append(defaults, [2]string{"NCCL_DEBUG", "INFO"})
	}
	if nic != "" { // without the sign, NCCL takes the name for a prefix
		defaults = append(defaults, [2]string{"NCCL_SOCKET_IFNAME", "=" + nic})
	}
	// NCCL lets the environment override its files, so ours must give way to those.
	files := "\n"
	for _, path := range []string{cmp.Or(os.Getenv("NCCL_CONF_FILE"), filepath.Join(os.Getenv("HOME"), ".nccl.conf")), "/etc/nccl.conf"} {
		text, _ := os.ReadFile(path) // most systems have neither
		files += string(text) + "\n"
	}
	for _, d := range defaults {
		if _, given := os.LookupEnv(d[0]); !given && !strings.Contains(files, "\n"+d[0]+"=") && os.Setenv(d[0], d[1]) == nil {
			set = append(set, d[0])
		}
	}
	return set
}
