// Package mesh lets any rank of a job open a connection to any other.
//
// Each rank listens on one port, within LOCKSTEP_PORTS if that is set, and tells its peers
// its Address. Both ends of a new connection prove that they know the job's
// random token, without sending it, so a stranger is never served and an address
// that leads to the wrong host is passed over. What follows is not encrypted.
package mesh
