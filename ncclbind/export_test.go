package ncclbind

// Yield is how a waiter offers its CPU.
var Yield = &yield
