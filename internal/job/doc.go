// Package job is the life of a job on one rank, from dist.Init to dist.Finalize. A process
// may run one job after another: all that a job holds is in its Job.
//
//   - init.go has the steps of Init: bootstrap.go, topology.go (with
//     oversubscription.go), control.go and device.go.
//   - newgroup.go makes a group, for which choose.go picks one of the backends in backends.go.
//   - call.go and started.go run a group's calls.
//   - watchdog.go acts for a rank whatever its program is doing.
//   - finalize.go and abort.go end the job.
package job
