//go:build cgo && linux

package signals

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#include "handlers.h"
*/
import "C"

import "sync"

// keeping stops one Keep from saving the handlers that another has yet to undo.
var keeping sync.Mutex

// Keep runs body and then undoes its changes to signal handlers. Calls do not nest.
func Keep(body func() error) error {
	keeping.Lock()
	defer keeping.Unlock()
	C.lockstep_save_handlers()
	defer C.lockstep_restore_handlers()
	return body()
}
