// Package tagged carries a group's tagged messages, which wait for no other call.
//
// Two members exchange packets over a link, which keeps their order: a ring in shared memory,
// or a channel of the backend. A short message is eager: one packet has all of it, and the
// receiver keeps it until a receive matches. A sender may have only eagerBudget bytes kept
// that way. Any other message is announced, and stays with its sender until a receive matches.
// The receiver then reads it from the sender's memory, or asks for it to be streamed, whichever
// it has measured to be quicker.
//
// Whoever waits for a message moves all of them. While nobody waits, a background goroutine
// does. That one also looks after contexts, deadlines and lost peers.
package tagged
