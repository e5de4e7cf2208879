// Package hierarchy is the transport of a group that has several nodes, and several members
// on at least one of them. Shared memory cuts what the backend has to carry.
//
// A round goes up, across and down: a node's members hand their blocks to its leader,
// the leaders trade them over the backend, and each hands the result to its node. So a
// block crosses between two nodes once, whatever the placement. A reduction folds each
// node's operands in rank order before they cross, and then the nodes' results in the
// order of their first members.
//
// The leaders form rail 0. The second members of all nodes form rail 1, and so on. A
// large all-reduce gives each rail a share, so that several CPUs fold and send.
//
// Rounds in which each receiver has a block of its own gain nothing from this. They go
// flat, as messages do: from member to member over the backend.
package hierarchy
