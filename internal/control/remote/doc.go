// Package remote carries control between ranks that share no memory.
//
// Each rank has an Agent, which answers for it whatever the program is doing. A job
// in which nobody waits keeps no connections open. No rank has a fixed role, so failure
// detection survives the loss of any rank.
//
//   - Watching. The members of a group stand in a ring. One that waits in a collective
//     watches those after it, up to the next that waits in the same call. So every
//     member that holds the call up has a watcher, and most waiters have one connection.
//     A watched member sends word when it refuses a call, leaves or learns of a failure.
//   - Closed means lost, silent means late. A connection that breaks is dialed again,
//     and only a refusal from the rank's host shows that it is gone.
//   - A watcher whose rank does not answer probes that rank's host. A host whose kernel
//     is silent too may be given up.
//   - A failure spreads to the members 1, 2, 4, ... places further on, and to watchers.
//   - A straggler query needs news of all n members. It asks √n relays, each of which asks
//     √n members. Members that do not answer are asked directly.
//   - The error that ends a job is printed by the rank that an arbiter picks, which
//     then tells all the others.
//
// Messages are lines of JSON. All ranks of a job run one build.
package remote
