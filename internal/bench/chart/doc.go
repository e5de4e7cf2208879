// Package chart draws times and bandwidths against message sizes, for mpibench and
// scripts/compare.
package chart
