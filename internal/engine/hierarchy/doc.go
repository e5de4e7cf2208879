// Package hierarchy is the transport of a group that has several nodes, and several members
// on at least one of them. Data between members of one node stays in shared memory.
//
// A collective goes up, across and down: a node's members hand their data to its leader, the
// leaders run a collective on the network, and each hands the result to its node. So a block
// crosses between two nodes once, whatever the placement. A reduction folds each node's
// operands in rank order before they cross, and then the nodes' results in the order of
// their first members.
//
// The leaders form rail 0. The second members of all nodes form rail 1, and so on. A large
// all-reduce gives each rail a share, so that several CPUs fold and send.
//
// Messages and large all-to-alls gain nothing from a leader. Between nodes they go flat:
// from member to member.
package hierarchy
