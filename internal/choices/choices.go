// Package choices lets the packages above dist see what a list of its options asks
// for, which dist's API does not tell.
package choices

import "time"

// Choices are what the options and the variables say. A field is zero where
// neither gives it a value, except that Backend is then "auto".
type Choices struct {
	Backend     string
	InitMethod  string
	MasterAddr  string
	MasterPort  int
	Placed      bool // WithRank or WithComm says who the ranks are
	Timeout     time.Duration
	InitTimeout time.Duration
}

// Read is set by package dist. opts is a []dist.Option, which this package cannot name.
var Read func(opts any) (Choices, error)
