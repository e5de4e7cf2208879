// Package nodelauncher is one node's launcher, behind distrun and package launch. It meets
// the launchers of the other nodes, has package launcher run this node's ranks, and agrees
// with the others on how each attempt ended and whether another follows.
package nodelauncher
