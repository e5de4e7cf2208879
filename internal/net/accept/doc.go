// Package accept is the loop in which a server takes its connections.
package accept
