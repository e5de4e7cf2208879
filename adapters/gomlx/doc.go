// Package gomlx trains a GoMLX model on many ranks, each with a share of every batch.
//
// A [Trainer] takes the place of GoMLX's train.Trainer. It is an elastic.State, and
// [Trainer.Job] makes a job for elastic.Run of it. A program with a loop of its own calls
// [Trainer.Build] and [Broadcast] once, and then [Trainer.Compute] and [Trainer.Apply].
//
// docs/gomlx.md is the guide.
package gomlx
