// Package control knows which members of a group are alive, which call each is
// at, and what failed first. It turns that into errors that name ranks.
//
// Control travels apart from data, on a StatusTable, because a stuck transport cannot
// say who is missing. A Monitor is one rank's view of one group: it numbers the
// calls, compares their headers, and bounds every wait.
package control
