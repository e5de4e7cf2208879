package env

// HostTimeout is how long a host may be silent before the waits for it end.
var HostTimeout = define("LOCKSTEP_HOST_TIMEOUT")
