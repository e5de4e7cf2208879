// Package notice lets a wait at the start of a job explain itself once it has become long.
package notice

import "time"

// After is how long a wait lasts before it says what it waits for. Only tests change it.
var After = 10 * time.Second

// Start calls say from another goroutine, unless stop is called within After. say is not
// running once stop has returned.
func Start(say func()) (stop func()) {
	said := make(chan struct{})
	timer := time.AfterFunc(After, func() {
		defer close(said)
		say()
	})
	return func() {
		if !timer.Stop() {
			<-said
		}
	}
}
