package nodelauncher

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// makeLogDir makes the folder for the ranks' output. With torchrun's flags that is, as there,
// a new one inside LogDir or the temporary folder.
func (l *nodeLauncher) makeLogDir() (err error) {
	if l.Logs != nil && (l.LogDir == os.DevNull || !l.Logs.NeedsFiles()) {
		l.LogDir = ""
		return nil
	}
	if l.LogDir != "" {
		err = os.MkdirAll(l.LogDir, 0o777)
	}
	if err == nil && l.Logs != nil {
		name := strings.NewReplacer("/", "_", "*", "_").Replace(cmp.Or(l.RunID, "none"))
		if l.LogDir, err = os.MkdirTemp(l.LogDir, name+"_"); err == nil {
			l.say("the logs are in %s", l.LogDir)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot make the folder for the logs: %w", err)
	}
	return nil
}

// logDir returns the folder for one attempt's output.
func (l *nodeLauncher) logDir(restarts int) string {
	if l.Logs == nil || l.LogDir == "" {
		return l.LogDir
	}
	return filepath.Join(l.LogDir, fmt.Sprint("attempt_", restarts))
}
