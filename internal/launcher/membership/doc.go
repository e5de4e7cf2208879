// Package membership is the connection between a rank in elastic.Run and its own launcher.
//
// The rank sends its [Status], and the launcher its [Orders]. Each is whole every time, so
// only the latest counts. A rank repeats its Status as a heartbeat.
package membership
