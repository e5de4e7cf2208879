// Package network is the transport between nodes. It makes collectives out of a backend's
// messages, in steps: the messages of a step start together, once the previous step is done.
//
//   - hypercube.go has the log n steps with which every collective opens. They compare the headers,
//     and carry the data of a small call.
//   - direct.go sends each block straight to its receiver, in a pipeline.
//   - doubling.go and chain.go are an all-gather and a broadcast for sizes beyond the hypercube.
//   - message.go carries the program's own messages.
//
// A library's operation cannot be cancelled, so it sees only staging memory of ours. A
// backend.Canceler works on the caller's buffers.
package network
