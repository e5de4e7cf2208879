//go:build !linux

package shm

import "github.com/lockstep/lockstep/internal/proc/linux"

func forbidSingleCopy() error { return linux.Check() }
