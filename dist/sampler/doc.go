// Package sampler divides a data set into batches, and each batch among ranks.
//
// Each sample is in one batch of each epoch. Nothing is padded or dropped, and a step's
// batch is the same for any number of ranks. A [Sampler] has no state, so a job that
// resumes, or goes on with other ranks, needs only the number of the step.
package sampler
